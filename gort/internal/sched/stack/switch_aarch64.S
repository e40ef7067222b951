// The aarch64 half of context.h, for AAPCS64.
//
// A suspended stack holds, from the saved pointer up: x29, x30, x19 to x28, d8
// to d15 and FPCR. Both sides of a switch have that shape, so one set of unwind
// rules is right throughout. Return addresses are signed, and every function
// starts with a landing pad; older processors take both as no-ops.

#if defined(__aarch64__)

#define BTI_C hint #34
#define PACIASP hint #25
#define AUTIASP hint #29
#define PACIA1716 hint #8
#define FRAME 176

.macro FUNCTION name, visibility=hidden
  .text
  .globl \name
  .\visibility \name
  .type \name, %function
  .p2align 4
\name:
  .cfi_startproc
  BTI_C
.endm

.macro END name
  .cfi_endproc
  .size \name, . - \name
.endm

.macro SAVE first, second, offset
  stp \first, \second, [sp, #\offset]
  .cfi_rel_offset \first, \offset
  .cfi_rel_offset \second, \offset + 8
.endm

.macro RESTORE first, second, offset
  ldp \first, \second, [sp, #\offset]
  .cfi_restore \first
  .cfi_restore \second
.endm

.macro ENTER size
  PACIASP
  .cfi_negate_ra_state
  sub sp, sp, #\size
  .cfi_def_cfa_offset \size
  SAVE x29, x30, 0
.endm

.macro RETURN size
  RESTORE x29, x30, 0
  add sp, sp, #\size
  .cfi_def_cfa_offset 0
  AUTIASP
  .cfi_negate_ra_state
  ret
.endm

.macro SUSPEND
  ENTER FRAME
  SAVE x19, x20, 16
  SAVE x21, x22, 32
  SAVE x23, x24, 48
  SAVE x25, x26, 64
  SAVE x27, x28, 80
  SAVE d8, d9, 96
  SAVE d10, d11, 112
  SAVE d12, d13, 128
  SAVE d14, d15, 144
.endm

.macro RESUME
  RESTORE d14, d15, 144
  RESTORE d12, d13, 128
  RESTORE d10, d11, 112
  RESTORE d8, d9, 96
  RESTORE x27, x28, 80
  RESTORE x25, x26, 64
  RESTORE x23, x24, 48
  RESTORE x21, x22, 32
  RESTORE x19, x20, 16
  RETURN FRAME
.endm

FUNCTION gort_switch
  SUSPEND
  mrs x3, fpcr
  str x3, [sp, #160]

  // Published only now that no signal can land on the old stack. Release: pairs
  // with the load in `Claim`.
  mov x2, sp
  mov sp, x1
  stlr x2, [x0]

  // Writing FPCR is slow, and it seldom differs.
  ldr x4, [sp, #160]
  cmp x3, x4
  b.eq 1f
  msr fpcr, x4
1:
  RESUME
END gort_switch

// A plain tail call. With branch protection, a return address is no place to
// jump to.
FUNCTION gort_call_parking, protected
  mov x16, x3
  br x16
END gort_call_parking

FUNCTION gort_call_suspended
  SUSPEND
  mov x29, sp
  mov x2, x1
  mov x1, sp
  blr x2
  RESUME
END gort_call_suspended

// report/ calls it, perhaps from another shared object.
FUNCTION gort_unwind_suspended, protected
  ENTER 32
  SAVE x19, x20, 16
  mov x19, x2
  .cfi_remember_state
  .cfi_def_cfa x19, FRAME
  .cfi_offset x29, -FRAME
  .cfi_offset x30, 8 - FRAME
  .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28
  .cfi_offset x\n, 16 + 8 * (\n - 19) - FRAME
  .endr
  bl _Unwind_Backtrace
  .cfi_restore_state
  RESTORE x19, x20, 16
  RETURN 32
END gort_unwind_suspended

FUNCTION gort_prepare_stack
  adr x17, .Lstart
  mov x16, x0
  PACIA1716  // As gort_switch would have signed it.
  sub x0, x0, #FRAME
  stp xzr, x17, [x0]
  stp x1, x2, [x0, #16]
  str xzr, [x0, #160]
  ret
END gort_prepare_stack

FUNCTION gort_start
  .cfi_undefined x30
  nop  // Unwinders look up the instruction before a return address.
.Lstart:
  mov x0, x20
  blr x19
  brk #1
END gort_start

FUNCTION gort_get_float_control
  mrs x0, fpcr
  ret
END gort_get_float_control

FUNCTION gort_set_float_control
  mov w0, w0
  mrs x1, fpcr
  cmp x0, x1
  b.eq 1f
  msr fpcr, x0
1:
  ret
END gort_set_float_control

// report/ calls this and the next too.
FUNCTION gort_call_on_stack, protected
  ENTER 32
  SAVE x19, x20, 16
  mov x19, sp
  .cfi_def_cfa_register x19
  mov sp, x0
  mov x0, x2
  mov x29, xzr
  blr x1
  mov sp, x19
  .cfi_def_cfa_register sp
  RESTORE x19, x20, 16
  RETURN 32
END gort_call_on_stack

FUNCTION gort_call_task, protected
  .cfi_personality 0x1b, gort_personality  // PC-relative, four bytes.
  ENTER 16
  mov x29, xzr
  blr x2
  RETURN 16
END gort_call_task

  // GNU_PROPERTY_AARCH64_FEATURE_1_AND: BTI and PAC.
  .section .note.gnu.property, "a"
  .p2align 3
  .word 4, 16, 5
  .asciz "GNU"
  .word 0xc0000000, 4, 3, 0

#endif

  .section .note.GNU-stack, "", %progbits
