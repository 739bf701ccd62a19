use crate::budget::Ending;
use crate::ledger::{FailureKind, Fit, Usage};
use crate::testing::{Agent, request};

/// A prompt, and the reply that it gets.
type Turn<'a> = (&'a [&'a str], &'a str);

const SHOP: &str = "system: You work in a shop, and you refund what is broken.";
const REFUND: &str = "user: Refund order A1, which arrived in pieces.";
const SHIPPING: &str = "user: When will the blue kettle be shipped to Norway?";
const LOOK_UP: &str = r#"call get_order: {"id":"A1"}"#;
const ORDER: &str = "result get_order: A1 was paid for on 2026-03-01.";
const DONE: &str = "assistant: It is refunded.";
const SOON: &str = "assistant: Tomorrow.";

const RECORDED: [Turn<'static>; 3] =
    [(&[SHOP, REFUND], LOOK_UP), (&[SHOP, REFUND, LOOK_UP, ORDER], DONE), (&[SHOP, SHIPPING], SOON)];

fn play(mut agent: Agent, turns: &[Turn<'_>]) -> crate::Run {
    for (prompt, reply) in turns {
        agent.ask(request(prompt), reply, Usage::new(100, 10));
    }
    agent.end(Ending::Completed)
}

/// `=0` is the same as recorded exchange 0, `~0` has drifted from it, and `?` has no place.
fn fits(turns: &[Turn<'_>]) -> String {
    let run = play(Agent::replaying(&play(Agent::live(), &RECORDED)), turns);
    let shown = run.ledger.records.iter().map(|record| match record.fit {
        Fit::Same(exchange) => format!("={exchange}"),
        Fit::Drifted(exchange) => format!("~{exchange}"),
        Fit::Nowhere { .. } | Fit::Unrecorded => "?".into(),
    });
    Vec::from_iter(shown).join(" ")
}

#[test]
fn a_request_gets_the_recorded_reply_of_its_place() {
    let [first, second, other] = RECORDED;
    let longer = "system: You work in a shop, and you refund what is broken. Be brief, and be kind.";
    let later = "result get_order: A1 was paid for on 2027-11-30.";
    let cases: [(&str, &[Turn<'_>], &str); 8] = [
        ("unchanged", &RECORDED, "=0 =1 =2"),
        ("in another order", &[other, first, second], "=2 =0 =1"),
        ("another date", &[first, (&[SHOP, REFUND, LOOK_UP, later], DONE)], "=0 =1"),
        (
            "another result",
            &[first, (&[SHOP, REFUND, LOOK_UP, "result get_order: No such order."], DONE)],
            "=0 ~1",
        ),
        (
            "a longer prompt",
            &[
                (&[longer, SHIPPING], SOON),
                (&[longer, REFUND], LOOK_UP),
                (&[longer, REFUND, LOOK_UP, ORDER], DONE),
            ],
            "~2 ~0 ~1",
        ),
        (
            "an unrelated call",
            &[first, (&["user: Translate 'owl' into Welsh."], "assistant: Tylluan.")],
            "=0 ?",
        ),
        ("one more turn", &[other, (&[SHOP, SHIPPING, SOON, "user: Thanks."], "assistant: Bye.")], "=2 ?"),
        (
            "a lookalike, then the real one",
            &[(&[SHOP, "user: Refund order B7, which arrived late."], SOON), first],
            "? =0",
        ),
    ];
    for (name, turns, expected) in cases {
        assert_eq!(fits(turns), expected, "{name}");
    }
}

#[test]
fn a_request_hangs_under_the_last_of_our_replies_in_its_history() {
    let example: Turn<'_> =
        (&[SHOP, "user: Hello.", "assistant: An example that we never served.", REFUND], SOON);
    let run = play(Agent::live(), &[RECORDED[0], RECORDED[2], RECORDED[1], example]);
    assert_eq!(Vec::from_iter(run.ledger.records.iter().map(|it| it.parent)), [None, None, Some(0), None]);
}

#[test]
fn only_a_request_that_asks_again_after_a_failure_is_a_retry() {
    use FailureKind::{ContextOverflow, RateLimit};
    let noted = "user: Refund order A1, which arrived in pieces. The last try failed.";
    // The failure, the next prompt, and its call, attempt and retry flag.
    let cases: [(FailureKind, &[&str], (u32, u32, bool)); 5] = [
        (RateLimit, &[SHOP, REFUND], (1, 2, true)),
        (RateLimit, &[SHOP, noted], (1, 2, true)),
        (RateLimit, &[SHOP, SHIPPING], (2, 1, false)),
        (ContextOverflow, &[SHOP, REFUND], (1, 2, true)),
        (ContextOverflow, &["user: Refund A1."], (1, 2, false)),
    ];
    for (kind, prompt, expected) in cases {
        let mut agent = Agent::live();
        agent.fail(request(&[SHOP, REFUND]), kind);
        let next = agent.ask(request(prompt), DONE, Usage::new(100, 10));
        assert_eq!((next.call, next.attempt, next.retry), expected, "{kind:?} {prompt:?}");
    }
    let twice = play(Agent::live(), &[RECORDED[2], RECORDED[2]]);
    assert!(twice.ledger.records.iter().all(|record| !record.retry));
}
