// A library for locks_test.cc, which calls it back while it is loaded
// and unloaded.

extern "C" void GortTestInsideLoader();

[[gnu::constructor]] static void OnLoad() { GortTestInsideLoader(); }
[[gnu::destructor]] static void OnUnload() { GortTestInsideLoader(); }

extern "C" int GortTestCallBack(int (*function)()) { return function() + 1; }
