;; The guest of `porta serve`. The first letter of the tool's name picks what it does; the rest echo their input.
(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 2)
  (data (i32.const 100) "{\"ok\":}{\"err\":\"no\"}0")
  ;; A subscription to the monotonic clock, an hour from now.
  (data (i32.const 216) "\01\00\00\00\00\00\00\00\00\a0\b8\30\46\03\00\00")
  (func $print (param $start i32) (param $length i32)
    (i32.store (i32.const 0) (local.get $start))
    (i32.store (i32.const 4) (local.get $length))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))
  (func $is (param $letter i32) (result i32) (i32.eq (i32.load8_u (i32.const 1037)) (local.get $letter)))
  (func (export "_start")
    (i32.store (i32.const 0) (i32.const 1024))
    (i32.store (i32.const 4) (i32.const 65536))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
    (if (call $is (i32.const 116)) (then unreachable)) ;; trap
    (if (call $is (i32.const 108)) (then (loop $ever (br $ever)))) ;; loop
    (if (call $is (i32.const 115)) (then (drop (call $poll (i32.const 200) (i32.const 300) (i32.const 1) (i32.const 8))))) ;; sleep
    (if (call $is (i32.const 113)) (then (call $exit (i32.const 3)))) ;; quit
    (if (call $is (i32.const 102)) (then (return (call $print (i32.const 107) (i32.const 12))))) ;; fail
    (if (call $is (i32.const 98)) (then (loop $ever (call $print (i32.const 1024) (i32.const 65536)) (br $ever)))) ;; big
    (if (call $is (i32.const 99)) ;; count
      (then
        (i32.store8 (i32.const 119) (i32.add (i32.load8_u (i32.const 119)) (i32.const 1)))
        (return (call $print (i32.const 119) (i32.const 1)))))
    (call $print (i32.const 100) (i32.const 6))
    (call $print (i32.const 1028) (i32.load (i32.const 1024)))
    (call $print (i32.const 106) (i32.const 1))))
