#![no_main]

porta_exec::entry!(porta_wasm::main);
