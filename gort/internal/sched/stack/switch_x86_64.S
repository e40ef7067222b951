// The x86-64 half of context.h, for the System V ABI.
//
// A suspended stack holds, from the saved pointer up: MXCSR and the x87 control
// word, r15, r14, r13, r12, rbx, rbp and the return address. Both sides of a
// switch have that shape, so one set of unwind rules is right throughout.
//
// There is no CET note: switching stacks rules out a shadow stack.

#if defined(__x86_64__)

.macro FUNCTION name, visibility=hidden
  .text
  .globl \name
  .\visibility \name
  .type \name, @function
  .p2align 4
\name:
  .cfi_startproc
.endm

.macro END name
  .cfi_endproc
  .size \name, . - \name
.endm

.macro SAVE register
  pushq \register
  .cfi_adjust_cfa_offset 8
  .cfi_rel_offset \register, 0
.endm

.macro RESTORE register
  popq \register
  .cfi_adjust_cfa_offset -8
  .cfi_restore \register
.endm

.macro SUSPEND
  SAVE %rbp
  SAVE %rbx
  SAVE %r12
  SAVE %r13
  SAVE %r14
  SAVE %r15
  subq $8, %rsp
  .cfi_adjust_cfa_offset 8
.endm

.macro RESUME
  addq $8, %rsp
  .cfi_adjust_cfa_offset -8
  RESTORE %r15
  RESTORE %r14
  RESTORE %r13
  RESTORE %r12
  RESTORE %rbx
  RESTORE %rbp
  ret
.endm

FUNCTION gort_switch
  SUSPEND
  stmxcsr (%rsp)
  fnstcw 4(%rsp)
  movl (%rsp), %eax
  movzwl 4(%rsp), %ecx

  // Published only now that no signal can land on the old stack. Release: pairs
  // with the load in `Claim`.
  movq %rsp, %rdx
  movq %rsi, %rsp
  movq %rdx, (%rdi)

  // Loading the control words is slow, and they seldom differ.
  xorl (%rsp), %eax
  andl $0xffc0, %eax
  xorw 4(%rsp), %cx
  orl %ecx, %eax
  jnz 2f
1:
  .cfi_remember_state
  RESUME
2:
  .cfi_restore_state
  ldmxcsr (%rsp)
  fnclex  // Unmasking another goroutine's pending x87 flag would trap.
  fldcw 4(%rsp)
  jmp 1b
END gort_switch

// The processor predicts a `ret` from the calls that it has seen, and after a
// switch those were another goroutine's. It predicts a jump from its history.
FUNCTION gort_call_parking, protected
  subq $8, %rsp
  .cfi_adjust_cfa_offset 8
  callq *%rcx
  addq $8, %rsp
  .cfi_adjust_cfa_offset -8
  popq %rcx
  .cfi_adjust_cfa_offset -8
  .cfi_register %rip, %rcx
  jmpq *%rcx
END gort_call_parking

FUNCTION gort_call_suspended
  SUSPEND
  movq %rsi, %rax
  movq %rsp, %rsi
  callq *%rax
  RESUME
END gort_call_suspended

// report/ calls it, perhaps from another shared object.
FUNCTION gort_unwind_suspended, protected
  SAVE %rbx
  movq %rdx, %rbx
  .cfi_remember_state
  .cfi_def_cfa %rbx, 64
  .cfi_offset %rbp, -16
  .cfi_offset %rbx, -24
  .cfi_offset %r12, -32
  .cfi_offset %r13, -40
  .cfi_offset %r14, -48
  .cfi_offset %r15, -56
  callq _Unwind_Backtrace@PLT
  .cfi_restore_state
  RESTORE %rbx
  ret
END gort_unwind_suspended

FUNCTION gort_prepare_stack
  leaq -80(%rdi), %rax
  movabsq $0x037f00001f80, %rcx  // The default control words.
  movq %rcx, (%rax)
  movq %rsi, 32(%rax)            // r12
  movq %rdx, 40(%rax)            // rbx
  movq $0, 48(%rax)              // rbp
  leaq .Lstart(%rip), %rcx
  movq %rcx, 56(%rax)
  movq $0, 64(%rax)              // Ends a walk that has no unwind tables.
  ret
END gort_prepare_stack

FUNCTION gort_start
  .cfi_undefined %rip
  nop  // Unwinders look up the byte before a return address.
.Lstart:
  movq %rbx, %rdi
  callq *%r12
  ud2
END gort_start

// A FloatControl is MXCSR's control bits, with the x87 control word above them.
FUNCTION gort_get_float_control
  stmxcsr -8(%rsp)
  fnstcw -4(%rsp)
  movl -8(%rsp), %eax
  movzwl -4(%rsp), %ecx
  andl $0xffc0, %eax
  shll $16, %ecx
  orl %ecx, %eax
  ret
END gort_get_float_control

// Reading MXCSR is far slower than loading the value that it has already.
FUNCTION gort_set_float_control
  movzwl %di, %eax
  movl %eax, -8(%rsp)
  ldmxcsr -8(%rsp)
  shrl $16, %edi
  fnstcw -4(%rsp)
  cmpw %di, -4(%rsp)
  jne 1f
  ret
1:
  movw %di, -4(%rsp)
  fninit  // Drops the pending flags too.
  fldcw -4(%rsp)
  ret
END gort_set_float_control

// report/ calls this and the next too.
FUNCTION gort_call_on_stack, protected
  SAVE %rbp
  SAVE %rbx
  movq %rsp, %rbx
  .cfi_def_cfa_register %rbx
  movq %rdi, %rsp
  movq %rdx, %rdi
  xorl %ebp, %ebp
  callq *%rsi
  movq %rbx, %rsp
  .cfi_def_cfa_register %rsp
  RESTORE %rbx
  RESTORE %rbp
  ret
END gort_call_on_stack

FUNCTION gort_call_task, protected
  .cfi_personality 0x1b, gort_personality  // PC-relative, four bytes.
  SAVE %rbp
  xorl %ebp, %ebp
  callq *%rdx
  RESTORE %rbp
  ret
END gort_call_task

#endif

  .section .note.GNU-stack, "", %progbits
