//! Fuzzes the decoder that `DECODER` names.
#![no_main]

use millrace_sources::testing::{DECODERS, Decoder};
use std::cell::RefCell;

thread_local! {
    static DECODE: RefCell<Decoder> = {
        let name = std::env::var("DECODER").unwrap_or_default();
        let (_, decoder) = DECODERS.into_iter().find(|(known, _)| *known == name).expect("DECODER names a decoder");
        RefCell::new(decoder())
    };
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| DECODE.with_borrow_mut(|decode| decode(bytes)));
