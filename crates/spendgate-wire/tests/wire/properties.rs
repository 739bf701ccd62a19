//! What holds for any reply, any split and any damage.

use http::HeaderMap;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use spendgate_core::{Basis, Reply, Stop, Usage};
use spendgate_wire::{End, Reader};

use crate::support::*;

/// Rich in what JSON and the framings give a meaning to.
const TEXT: &str = r#"[a-c é😀"\\\n{}\[\],:]{0,24}"#;

fn replies() -> impl Strategy<Value = Reply> {
    let call = ("[a-z_]{1,8}", TEXT.prop_map(|text| json!({ "text": text, "created": 1 }).to_string()));
    let stop = select(&[Stop::Done, Stop::OutputCap, Stop::Refusal]);
    (TEXT, prop::collection::vec(call, 0..3), stop)
        .prop_map(|(text, calls, stop)| Reply { stop, ..reply(&text, &calls) })
}

fn usages() -> impl Strategy<Value = Usage> {
    (1..9000_u64, prop::array::uniform5(0..3000_u64)).prop_map(
        |(input, [output, read, write, long, reasoning])| {
            Usage::new(input, output).with_cache(read, write, long).with_reasoning(reasoning)
        },
    )
}

fn streamed(asked: &Asked, reply: &Reply) -> Vec<u8> {
    asked.call.render(&asked.call.document(reply, &Usage::new(500, 9)).unwrap()).frames.concat()
}

/// The events of a reply that says these pieces, with the fields that change from one to the next.
fn deltas(url: &str, pieces: &[String]) -> Vec<Value> {
    let delta = |(at, piece): (usize, &String)| match url {
        CHAT => {
            json!({ "created": at, "choices": [{ "delta": { "content": piece } }], "obfuscation": "x".repeat(at) })
        }
        RESPONSES => json!({ "type": "response.output_text.delta", "sequence_number": at, "delta": piece }),
        ANTHROPIC => {
            json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": piece } })
        }
        _ => json!({
            "candidates": [{ "content": { "parts": [{ "text": piece }] } }],
            "usageMetadata": { "promptTokenCount": 7, "candidatesTokenCount": at * 50 },
        }),
    };
    let opening =
        json!({ "type": "response.output_item.added", "item": { "type": "message", "role": "assistant" } });
    (url == RESPONSES).then_some(opening).into_iter().chain(pieces.iter().enumerate().map(delta)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_is_read_back(reply in replies(), usage in usages()) {
        for (url, stream) in PLAIN.map(|url| (url, false)).into_iter().chain(STREAMS.map(|url| (url, true))) {
            let asked = question(url, stream);
            // Gemini has no count of cache writes.
            let usage = if asked.request.dialect == "gemini" { usage.with_cache(usage.cache_read_tokens, 0, 0) } else { usage };
            let read = asked.served(&asked.call.render(&asked.call.document(&reply, &usage).unwrap()));
            prop_assert_eq!((&read.reply.blocks, read.reply.stop), (&reply.blocks, reply.stop), "{}", url);
            prop_assert_eq!((read.usage(), read.bill.basis, read.failed()), (usage, Basis::Reported, None), "{}", url);
        }
    }

    #[test]
    fn the_other_dialects_read_back_what_they_can_write(url in select(&OTHERS), stream in any::<bool>(), reply in replies(), usage in usages()) {
        let asked = question(url, stream);
        let read = asked.served(&asked.call.render(&asked.call.document(&reply, &usage).unwrap()));
        let said = |reply: &Reply| Vec::from_iter(reply.blocks.iter().map(|block| (block.name().map(str::to_owned), block.text().to_owned())));
        let counts = |usage: Usage| [usage.input_tokens, usage.cache_read_tokens, usage.output_tokens];
        prop_assert_eq!((said(&read.reply), counts(read.usage())), (said(&reply), counts(usage)));
        prop_assert_eq!((read.bill.basis, read.failed()), (Basis::Reported, None));
        prop_assert!(reply.stop == Stop::Refusal || read.reply.stop == reply.stop);
    }

    #[test]
    fn a_stream_or_its_start_reads_the_same_at_any_split(
        url in select([&STREAMS[..], &OTHERS].concat()),
        reply in replies(),
        length in prop::option::of(any::<Index>()),
        splits in prop::collection::vec(any::<Index>(), 1..12),
    ) {
        let asked = question(url, true);
        let mut bytes = streamed(&asked, &reply);
        bytes.truncate(length.map_or(usize::MAX, |length| length.index(bytes.len())));
        let mut ends: Vec<usize> = splits.iter().map(|at| at.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
        ends.sort_unstable();
        let read = |chunks: Vec<&[u8]>| asked.meter(200, &HeaderMap::new(), chunks, End::Complete);
        prop_assert_eq!(read(ends.windows(2).map(|pair| &bytes[pair[0]..pair[1]]).collect()), read(vec![&bytes]));
    }

    #[test]
    fn line_endings_and_comments_change_nothing(url in select(&STREAMS[..4]), reply in replies(), chunk_bytes in 1..40_usize) {
        let asked = question(url, true);
        let plain = String::from_utf8(streamed(&asked, &reply)).unwrap();
        let dressed = format!("\u{feff}{}", plain.replace("\n\n", "\n\n: ping\n\n").replace('\n', "\r\n"));
        let read = asked.meter(200, &HeaderMap::new(), dressed.as_bytes().chunks(chunk_bytes), End::Complete);
        prop_assert_eq!(read, asked.answered(plain));
    }

    #[test]
    fn a_run_of_like_events_is_folded_as_each_would_be(url in select(&STREAMS[..4]), pieces in prop::collection::vec(TEXT, 1..12)) {
        let asked = question(url, true);
        let events = deltas(url, &pieces);
        let mut together = Reader::new(&asked.call, 200, &HeaderMap::new());
        together.push(sse(events.clone()).as_bytes());
        // Each look at a stream ends its run.
        let mut singly = Reader::new(&asked.call, 200, &HeaderMap::new());
        for event in events {
            singly.push(sse([event]).as_bytes());
            prop_assert!(pieces.concat().starts_with(&singly.reply_so_far().text()));
        }
        let (together, singly) = (together.finish(End::Cut), singly.finish(End::Cut));
        prop_assert_eq!(together.reply().text(), pieces.concat());
        prop_assert_eq!(together.document(), singly.document());
    }

    #[test]
    fn a_damaged_stream_is_never_free(
        url in select([&STREAMS[..], &OTHERS].concat()),
        reply in replies(),
        damage in prop::collection::vec(any::<(Index, u8)>(), 1..6),
    ) {
        let asked = question(url, true);
        let mut bytes = streamed(&asked, &reply);
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        prop_assert!(asked.meter(200, &HeaderMap::new(), [bytes], End::Complete).usage().input_tokens > 0);
    }
}
