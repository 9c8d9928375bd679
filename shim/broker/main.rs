#![no_main]

#[cfg(target_os = "linux")]
porta_exec::entry!(porta_broker::main);
// Seatbelt needs no broker, and cargo cannot leave a binary out for one platform.
#[cfg(target_os = "macos")]
porta_exec::entry!(porta_exec::main);
