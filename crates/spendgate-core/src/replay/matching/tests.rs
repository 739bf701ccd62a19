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
    assert_eq!(
        Vec::from_iter(run.ledger.records.iter().map(|record| record.parent)),
        [None, None, Some(0), None]
    );
}

#[test]
fn only_a_request_that_asks_again_after_a_failure_is_a_retry() {
    use FailureKind::{ContextOverflow, RateLimit};
    let noted = "user: Refund order A1, which arrived in pieces. The last try failed.";
    // The failure, the next prompt, and its call, attempt and retry flag.
    let cases: [(_, &[&str], _); 5] = [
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

/// The recorded exchange that each request of a run is given.
fn exchanges(recorded: &[Turn<'_>], turns: &[Turn<'_>]) -> Vec<Option<usize>> {
    let run = play(Agent::replaying(&play(Agent::live(), recorded)), turns);
    run.ledger.records.iter().map(|record| record.fit.exchange()).collect()
}

#[test]
fn a_reply_is_the_same_with_and_without_its_thinking() {
    let spellings = [
        "assistant: <think>It is blue.</think>\n\nTomorrow.",
        "assistant: It is blue.</think>Tomorrow.",
        SOON,
    ];
    for (served, sent_back) in
        spellings.iter().flat_map(|served| spellings.map(|sent_back| (served, sent_back)))
    {
        let run =
            play(Agent::live(), &[(&[SHIPPING], served), (&[SHIPPING, sent_back, "user: Thanks."], DONE)]);
        assert_eq!(run.ledger.records[1].parent, Some(0), "{served} {sent_back}");
    }
}

#[test]
fn first_turns_that_differ_only_in_what_is_masked_keep_their_own_replies() {
    let days = ["user: Sum up 2026-03-01.", "user: Sum up 2026-03-02.", "user: Sum up 2026-03-03."];
    let then = days.map(|day| ["system: You keep the diary. It is 09:00:00.", day]);
    let recorded = [0, 1, 2].map(|day| -> Turn<'_> { (&then[day], [DONE, SOON, LOOK_UP][day]) });
    for system in [
        "system: You keep the diary. It is 17:30:12.",
        "system: You keep the diary, briefly. It is 09:00:00.",
    ] {
        let now = [2, 0, 1].map(|day| [system, days[day]]);
        let turns = now.each_ref().map(|prompt| -> Turn<'_> { (prompt, DONE) });
        assert_eq!(exchanges(&recorded, &turns), [Some(2), Some(0), Some(1)], "{system}");
    }
}

#[test]
fn a_side_call_that_now_holds_the_main_one_keeps_its_place() {
    let document: String = (0..200).map(|clause| format!("clause{clause} applies. ")).collect();
    let main = format!("user: {document}");
    for title in [
        |text: &str| format!("user: Name this chat: {text}"),
        |text: &str| format!("user: {text} Name this chat."),
    ] {
        let (short, grown) = (title(&document[..170]), title(&document));
        let recorded: [Turn<'_>; 2] = [(&[&main], DONE), (&[&short], SOON)];
        assert_eq!(exchanges(&recorded, &[recorded[0], (&[&grown], SOON)]), [Some(0), Some(1)]);
        assert_eq!(exchanges(&recorded, &[(&[&grown], SOON), recorded[0]]), [Some(1), Some(0)]);
    }
}

#[test]
fn many_uses_of_an_edited_template_keep_their_own_replies() {
    let flags =
        |n: usize| String::from_iter((0..8).map(|bit| format!("{}{bit} ", ["off", "on"][n >> bit & 1])));
    let list = |n: usize| String::from_iter((0..n).map(|item| format!("item{item} ")));
    let kinds: [(&str, &dyn Fn(usize) -> String); 4] = [
        ("a word of its own", &|n| format!("Ticket number{n} is late.")),
        ("only common words", &flags),
        ("each within the next", &list),
        ("only what is masked", &|n| format!("Order req_{n:08}x is late.")),
    ];
    for (name, item) in kinds {
        // The edit borrows words that only the planner had.
        let planner = "user: Plan the day. Be brief, and be kind to everyone.".to_owned();
        let prompts = |edit: &str| {
            let uses = (0..200).map(|n| format!("user: You work in a shop.{edit} Answer this: {}", item(n)));
            Vec::from_iter(uses.chain([planner.clone()]))
        };
        let (then, now) = (prompts(""), prompts(" Be brief, and be kind."));
        let [then, now] = [&then, &now].map(|all| Vec::from_iter(all.iter().map(|text| [text.as_str()])));
        let recorded = Vec::from_iter(then.iter().map(|prompt| -> Turn<'_> { (prompt, DONE) }));
        let reversed = Vec::from_iter(now.iter().rev().map(|prompt| -> Turn<'_> { (prompt, DONE) }));
        assert_eq!(exchanges(&recorded, &reversed), Vec::from_iter((0..=200).rev().map(Some)), "{name}");
    }
}
