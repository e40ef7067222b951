// A library for tests to load late, and to unload under a parked goroutine.

extern "C" [[gnu::visibility("default")]] void CallFromPlugin(void (*fn)()) {
  fn();
  asm volatile("");  // Keeps this frame.
}
