;; Its argument is `r` or `w`, the digit of a preopened directory, and a path in that: `r3notes`.
;; It prints the file, or writes "new" to it. If the file does not open, it exits with the errno.
(module
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $args_sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $args (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\00\10\00\00\03\00\00\00")
  (data (i32.const 4096) "new")
  (func (export "_start") (local $word i32) (local $writes i32) (local $errno i32)
    (drop (call $args_sizes (i32.const 8) (i32.const 12)))
    (drop (call $args (i32.const 16) (i32.const 1024)))
    (local.set $word (i32.load (i32.const 20)))
    (local.set $writes (i32.eq (i32.load8_u (local.get $word)) (i32.const 119)))
    (local.set $errno (call $open
      (i32.sub (i32.load8_u offset=1 (local.get $word)) (i32.const 48))
      (i32.const 1) ;; follow symlinks
      (i32.add (local.get $word) (i32.const 2))
      (i32.sub (i32.add (i32.load (i32.const 12)) (i32.const 1021)) (local.get $word))
      (select (i32.const 9) (i32.const 0) (local.get $writes)) ;; create and truncate
      (select (i64.const 64) (i64.const 2) (local.get $writes)) ;; the right to write, or to read
      (i64.const 0) (i32.const 0) (i32.const 8)))
    (if (local.get $errno) (then (call $exit (local.get $errno))))
    (if (local.get $writes)
      (then (call $exit (call $write (i32.load (i32.const 8)) (i32.const 0) (i32.const 1) (i32.const 12)))))
    (i32.store (i32.const 4) (i32.const 1024))
    (drop (call $read (i32.load (i32.const 8)) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 12)))))
