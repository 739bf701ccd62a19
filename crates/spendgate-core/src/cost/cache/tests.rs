use super::*;
use crate::budget::Ending;
use crate::ledger::Caching;
use crate::testing::{Agent, request};

const CLAUDE: &str = "claude-sonnet-5";

/// A letter is a block of a thousand tokens: `!` a tool call, `?` its result, and any other a message.
/// `|` is a breakpoint.
fn written(model: &str, prompt: &str) -> Request {
    let (mut blocks, mut breakpoints) = (Vec::new(), Vec::new());
    for letter in prompt.chars() {
        let head = match letter {
            '|' => {
                breakpoints.push(Breakpoint { blocks: blocks.len(), long_lived: false });
                continue;
            }
            '!' => "call read",
            '?' => "result read",
            _ => "user",
        };
        blocks.push(format!("{head}: {letter}{}", " word".repeat(995)));
    }
    let cache = Some(Caching { automatic: true, breakpoints, ..Caching::default() });
    Request { model: model.into(), cache, ..request(&Vec::from_iter(blocks.iter().map(String::as_str))) }
}

/// Each request is billed with so many thousands of tokens read.
fn ledger(requests: impl IntoIterator<Item = (Request, u64)>) -> Ledger {
    let mut agent = Agent::live();
    for (request, read) in requests {
        let usage = Usage::new(1000 * request.prompt.len() as u64, 10).with_cache(1000 * read, 0, 0);
        agent.ask(request, "assistant: Yes.", usage);
    }
    agent.end(Ending::Completed).ledger
}

fn cold(ledger: &Ledger) -> Ledger {
    from_cold(ledger, true, &Estimator::default(), &PriceBook::default())
}

/// What each request reads and writes, in thousands of tokens.
fn cached(ledger: &Ledger) -> Vec<(u64, u64)> {
    let thousands = |tokens: u64| (tokens + 500) / 1000;
    let usages = ledger.records.iter().map(|record| record.bill.main_usage());
    usages.map(|usage| (thousands(usage.cache_read_tokens), thousands(usage.cache_write_tokens))).collect()
}

/// The provider's cache was warm, which the model must not believe.
fn served(model: &str, prompts: &[&str], edit: impl Fn(usize, &mut Caching)) -> Vec<(u64, u64)> {
    cached(&cold(&ledger(prompts.iter().enumerate().map(|(index, prompt)| {
        let mut request = written(model, prompt);
        request.cache.iter_mut().for_each(|caching| edit(index, caching));
        (request, 1)
    }))))
}

#[test]
fn each_kind_of_cache_follows_its_published_rule() {
    let [near, far] = [19, 20].map(|length| format!("ab{}|", "c".repeat(length)));
    let wide = format!("ab{}{}|", "!".repeat(11), "?".repeat(11));
    type Row<'a> = (&'a str, &'a str, &'a [&'a str], &'a [(u64, u64)]);
    let cases: [Row<'_>; 13] = [
        ("a growing history", CLAUDE, &["ab|", "abc|", "abcd|"], &[(0, 2), (2, 1), (3, 1)]),
        ("a changed start", CLAUDE, &["ab|", "xbc|"], &[(0, 2), (0, 3)]),
        ("a shared start that no breakpoint ends", CLAUDE, &["abc|", "abd|"], &[(0, 3), (0, 3)]),
        ("a shared start that one does end", CLAUDE, &["ab|c", "ab|d"], &[(0, 2), (2, 0)]),
        ("no mark", CLAUDE, &["abc", "abc"], &[(0, 0), (0, 0)]),
        ("under the minimum", "claude-haiku-4-5", &["abc|", "abc|"], &[(0, 0), (0, 0)]),
        ("over a lower one", "claude-haiku-5-5", &["a|", "a|"], &[(0, 1), (1, 0)]),
        ("within the look-back", CLAUDE, &["ab|", &near], &[(0, 2), (2, 19)]),
        ("beyond it", CLAUDE, &["ab|", &far], &[(0, 2), (0, 22)]),
        ("parallel calls are one position", CLAUDE, &["ab|", &wide], &[(0, 2), (2, 22)]),
        ("any shared start", "gpt-5.4", &["abc", "abd", "axy"], &[(0, 0), (2, 0), (0, 0)]),
        ("an implicit breakpoint", "gpt-6.1-sol", &["abc", "abd", "abde"], &[(0, 3), (0, 3), (3, 1)]),
        ("and an explicit one", "gpt-6.1-sol", &["ab|c", "ab|d"], &[(0, 3), (2, 1)]),
    ];
    for (name, model, prompts, expected) in cases {
        assert_eq!(served(model, prompts, |_, _| ()), expected, "{name}");
    }
}

#[test]
fn a_request_can_turn_its_cache_off_or_keep_it_apart() {
    let off = |_, caching: &mut Caching| caching.opted_out = true;
    assert_eq!(served("gemini-3.5-flash", &["abcde", "abcde"], off), [(0, 0), (0, 0)]);
    assert_eq!(served("gpt-6.1-sol", &["ab", "abc"], off), [(0, 0), (0, 0)]);
    assert_eq!(served("gpt-6.1-sol", &["ab|c", "ab|d"], off), [(0, 2), (2, 0)]);
    let keyed = |index: usize, caching: &mut Caching| caching.key = Some((index / 2).to_string());
    assert_eq!(served("gpt-6.1-sol", &["ab", "abc", "abcd"], keyed), [(0, 2), (2, 1), (0, 4)]);
}

#[test]
fn claude_codes_header_breaks_every_cache_but_anthropics() {
    for (model, expected) in [(CLAUDE, 2), ("gpt-5.4", 0)] {
        let with_header = |(nonce, prompt)| {
            let mut asked = written(model, prompt);
            asked.prompt[0] =
                request(&[&format!("system: x-anthropic-billing-header: cch={nonce};")]).prompt[0].clone();
            (asked, 1)
        };
        let (read, _) = cached(&cold(&ledger([("36ee5", "ha|"), ("0aaa9", "hab|")].map(with_header))))[1];
        assert_eq!(read, expected, "{model}");
    }
}

#[test]
fn requests_that_race_all_write() {
    let mut run = ledger(["ab|c", "ab|d", "ab|e"].map(|prompt| (written(CLAUDE, prompt), 0)));
    run.records[..2].iter_mut().for_each(|record| record.raced = true);
    assert_eq!(cached(&cold(&run)), [(0, 2), (0, 2), (2, 0)]);
}

#[test]
fn requests_that_race_for_an_automatic_cache_read_only_what_was_there_before() {
    let mut run = ledger(["abc", "abdef", "abdeg", "abdeh"].map(|prompt| (written("gpt-4.1", prompt), 0)));
    run.records[1..3].iter_mut().for_each(|record| record.raced = true);
    assert_eq!(cached(&cold(&run)), [(0, 0), (2, 0), (2, 0), (4, 0)]);
}

#[test]
fn only_what_an_earlier_run_had_cached_is_corrected() {
    let cases: [(_, [u64; 3], _); 3] = [
        ("a cold start, and a miss", [0, 0, 2], None),
        ("a warm start, and a miss", [2, 0, 2], Some([0, 0, 2])),
        ("a warm start", [2, 2, 2], Some([0, 2, 2])),
    ];
    for (name, reads, expected) in cases {
        let run =
            ledger(["ab|c", "ab|d", "ab|e"].map(|prompt| written(CLAUDE, prompt)).into_iter().zip(reads));
        let corrected = without_warm_start(&run, &cold(&run), &Estimator::default());
        let reads = corrected.map(|ledger| Vec::from_iter(cached(&ledger).into_iter().map(|(read, _)| read)));
        assert_eq!(reads, expected.map(Vec::from), "{name}");
    }
}

/// The usage of one request from each of several cases, before and after the writes are spread.
fn spread(model: &str, prompts: &[&str], long_lived: bool) -> [Vec<Usage>; 2] {
    let mut ledger = ledger(prompts.iter().map(|prompt| {
        let mut request = written(model, prompt);
        let marks = request.cache.iter_mut().flat_map(|caching| &mut caching.breakpoints);
        marks.for_each(|mark| mark.long_lived = long_lived);
        (request, 0)
    }));
    for (position, record) in ledger.records.iter_mut().enumerate() {
        record.case = Some(position.to_string().into());
    }
    let simulated = simulate(&ledger, true, &Estimator::default(), &PriceBook::default());
    let before = Vec::from_iter(simulated.ledger.records.iter().map(|record| record.bill.main_usage()));
    let moved = simulated.spread_writes();
    let after = (0..before.len()).map(|index| *moved.get(&index).unwrap_or(&before[index])).collect();
    [before, after]
}

#[test]
fn a_write_is_spread_evenly_over_the_cases_that_use_it() {
    let cases: [(&[&str], &[u64]); 5] = [
        (&["abcdef|x", "uvwxyz|y"], &[6, 6]),
        (&["abcdef|x", "abcdef|y"], &[3, 3]),
        (&["abcdef|x", "abcdef|y", "abcdef|z"], &[2, 2, 2]),
        (&["abcdef|x", "abcdef|gh|y", "abcdef|gh|z"], &[2, 3, 3]),
        (&["abcdef|gh|y", "abcdef|gh|z", "abcdef|x"], &[3, 3, 2]),
    ];
    for (prompts, expected) in cases {
        let [_, after] = spread(CLAUDE, prompts, false);
        let thousands = Vec::from_iter(after.iter().map(|usage| (usage.cache_write_tokens + 500) / 1000));
        assert_eq!(thousands, expected, "{prompts:?}");
    }
}

#[test]
fn spreading_keeps_each_requests_size_and_the_sum_of_each_kind_of_token() {
    const PROMPTS: [&str; 6] = ["ab|x", "ab|y", "ab|cd|x", "ab|cd|ef|", "abc|z", "uv|w"];
    let mut moved = 0;
    for (model, long_lived) in [(CLAUDE, false), (CLAUDE, true), ("gpt-4o", false)] {
        for choice in (0..6 * 6 * 6).step_by(5) {
            let prompts = [choice % 6, choice / 6 % 6, choice / 36, 3].map(|index| PROMPTS[index]);
            let [before, after] = spread(model, &prompts, long_lived);
            assert_eq!(
                before.iter().copied().sum::<Usage>(),
                after.iter().copied().sum(),
                "{model} {prompts:?}"
            );
            for (before, after) in before.iter().zip(&after) {
                assert_eq!(before.total_tokens(), after.total_tokens());
                assert!(after.cache_read_tokens + after.cache_write_tokens <= after.input_tokens);
                assert!(after.long_cache_write_tokens <= after.cache_write_tokens);
            }
            moved += usize::from(before != after);
        }
    }
    assert!(moved > 100, "only {moved} suites shared anything");
}
