//! Any split of an event stream gives the same events. The first byte chooses the split.
#![no_main]

#[path = "../../mcp-transport-http/src/client/event_parser.rs"]
mod event_parser;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [size, data @ ..] = data else { return };
    let read = |size: usize| {
        let (mut parser, mut events) = (event_parser::Parser::default(), Vec::new());
        for chunk in data.chunks(size) {
            parser.feed(chunk);
            events.extend(std::iter::from_fn(|| parser.next()));
        }
        (events, parser.held(), parser.position.retry(), parser.position)
    };
    assert_eq!(read(usize::from(*size % 32) + 1), read(usize::MAX));
});
