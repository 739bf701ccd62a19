use super::*;
use crate::BlockKind::*;
use crate::ledger::BlockKind;

/// ` word` is one token in any vocabulary.
fn words(kind: BlockKind, count: usize) -> Block {
    Block::new(kind, " word".repeat(count))
}

fn image(bytes: usize) -> Block {
    Block::new(Media, "image").with_opaque_bytes(bytes)
}

fn request(model: &str, blocks: impl IntoIterator<Item = Block>) -> Arc<Request> {
    Arc::new(Request {
        model: model.into(),
        prompt: blocks.into_iter().map(Arc::new).collect(),
        ..Request::default()
    })
}

fn taught(request: &Arc<Request>, tokens: u64) -> Estimator {
    let mut estimator = Estimator::default();
    estimator.learn(request, tokens);
    estimator
}

#[track_caller]
fn assert_near(estimate: u64, truth: u64, percent: u64) {
    assert!(
        estimate.abs_diff(truth) * 100 <= truth * percent,
        "{estimate} is not within {percent}% of {truth}"
    );
}

#[test]
fn an_unchanged_request_keeps_its_count() {
    let known = request("gpt-4o", [words(System, 100), image(9_000)]);
    for tokens in [1, 77, 1_000_000] {
        assert_eq!(taught(&known, tokens).input_near(&known, &known, tokens), tokens);
    }
}

#[test]
fn a_denser_tokenizer_is_learned() {
    let with = |system| request("in-house", [words(System, system), words(User, 10)]);
    let estimator = taught(&with(1000), 1224);
    assert_near(estimator.input_near(&with(3000), &with(1000), 1224), 3624, 2);
}

#[test]
fn a_hidden_prompt_is_not_taken_for_a_denser_tokenizer() {
    let with = |system| request("in-house", [words(System, system), words(User, 10)]);
    let estimator = taught(&with(200), 1000);
    assert_near(estimator.input_near(&with(2200), &with(200), 1000), 3000, 2);
}

#[test]
fn an_image_is_not_taken_for_a_denser_tokenizer() {
    let with = |system| request("gpt-4o-mini", [words(System, system), image(50_000)]);
    let estimator = taught(&with(500), 26_000);
    assert_near(estimator.input_near(&with(1500), &with(500), 26_000) - 26_000, 1000, 3);
    assert_near(estimator.split(&with(500), 26_000)[0], 504, 3);
}

#[test]
fn media_are_not_counted_as_text() {
    let input = |block| Estimator::default().input(&request("gpt-4o", [block]));
    assert_eq!(input(image(5_000)), input(image(5_000_000)));
    let document = |bytes| Block::new(Media, "document").with_opaque_bytes(bytes);
    assert!((2 * input(document(5_000))..50_000).contains(&input(document(1_000_000))));
}

#[test]
fn reasoning_is_carried_until_the_user_speaks_again() {
    let added = |reasoning: Block, last: Block| {
        let input = |blocks: Vec<Block>| Estimator::default().input(&request("gpt-5", blocks));
        input(vec![words(User, 5), reasoning, last.clone()]) - input(vec![words(User, 5), last])
    };
    assert_eq!(added(words(Reasoning, 300), words(ToolResult, 5)), 300);
    assert_eq!(added(words(Reasoning, 300), words(User, 5)), 0);
    assert!(added(words(Reasoning, 0).with_opaque_bytes(6_000), words(ToolResult, 5)) > 500);
}

#[test]
fn the_pieces_of_a_reply_share_its_count_of_reasoning() {
    let piece = |id, bytes| words(Reasoning, 0).with_id(Some(id)).with_opaque_bytes(bytes);
    let mut estimator = Estimator::default();
    let reply = [piece("short", 1_000), piece("long", 3_000)];
    estimator.learn_reasoning(&request("gpt-5", []), &reply.clone().map(Arc::new), 2_000);
    assert_eq!(estimator.split(&request("gpt-5", reply), 2_003), [500, 1_500]);
}

#[test]
fn an_unknown_thought_signature_is_sized_by_its_length() {
    let input = |bytes| {
        Estimator::default().input(&request("gemini-3-pro", [words(Reasoning, 0).with_opaque_bytes(bytes)]))
    };
    assert_near(input(660), 100, 5);
}

#[test]
fn gemini_has_its_own_framing() {
    let input = |blocks: &[Block]| Estimator::default().input(&request("gemini-2.5-flash", blocks.to_vec()));
    let task = words(User, 10);
    assert_eq!(input(&[words(System, 20), task.clone()]), 32);
    assert_eq!(input(&[Block::new(User, "123456789")]), 10);
    assert_eq!(input(&[task.clone(), words(ToolCall, 5), words(ToolResult, 5)]), 36);
    assert_eq!(input(&[definition("output schema", r#"{"type":"object"}"#), task]), 11);
}

#[test]
fn a_provider_that_keeps_earlier_reasoning_is_learned() {
    let turn = [words(Reasoning, 400), words(Assistant, 10), words(User, 10)];
    let after = |turns| {
        request("in-house", [words(User, 10)].into_iter().chain(turn.iter().cycle().take(3 * turns).cloned()))
    };
    let count = |turns: usize| 17 + 428 * turns as u64;
    let mut estimator = Estimator::default();
    (0..3).for_each(|turns| estimator.learn(&after(turns), count(turns)));
    assert_near(estimator.input_near(&after(3), &after(2), count(2)), count(3), 3);
}

#[test]
fn a_change_of_model_changes_the_count_only_across_families() {
    let tool = Block::new(ToolDefinition, r#"{"name":"ping"}"#).named(Some("ping"));
    let to = |model| request(model, [tool.clone(), words(User, 1000)]);
    let mut estimator = taught(&to("gpt-4o"), 1040);
    estimator.learn(&to("gpt-3.5-turbo"), 1100);
    let moved = |model| estimator.input_near(&to(model), &to("gpt-4o"), 1040);
    assert_eq!([moved("gpt-4o-mini"), moved("my-deployment")], [1040, 1040]);
    assert!(moved("claude-sonnet-4-5") > 1400);
    assert!(moved("claude-opus-4-7") > moved("claude-sonnet-4-5") + 250);
}

#[test]
fn more_text_costs_more_whatever_was_learned() {
    let with = |count| request("gpt-4o", [words(System, 50), words(User, count)]);
    let mut estimator = Estimator::default();
    for (count, tokens) in [(10, u64::MAX), (100, 9_000), (1_000, 40), (5_000, 1), (5_000, 0)].repeat(20) {
        estimator.learn(&with(count), tokens);
        assert!(estimator.input_near(&with(1100), &with(100), 160) >= 960);
    }
}

#[test]
fn a_split_fits_its_total_and_leaves_unchanged_blocks_alone() {
    let with = |result| request("gpt-4o", [words(System, 400), words(User, 10), words(ToolResult, result)]);
    let estimator = taught(&with(20), 446);
    assert_eq!(estimator.split(&with(20), 446)[..2], estimator.split(&with(2000), 2500)[..2]);
    for total in [0, 1, 2, 100, 446, 100_000] {
        let sizes = estimator.split(&with(20), total);
        assert!(sizes.len() == 3 && sizes.iter().sum::<u64>() <= total, "{sizes:?} of {total}");
    }
    assert!(estimator.split(&request("gpt-4o", []), 10).is_empty());
}

fn definition(name: &str, json: &str) -> Block {
    Block::new(ToolDefinition, json).named(Some(name))
}

#[test]
fn a_built_in_tool_costs_more_than_its_text() {
    let input = |json| Estimator::default().input(&request("gpt-5", [definition("web_search", json)]));
    assert!(input(r#"{"type":"web_search"}"#) > 300);
    assert!(input(r#"{"type":"function","name":"web_search"}"#) < 50);
}

#[test]
fn a_deferred_tool_costs_nothing_until_it_is_used() {
    let input = |description: usize, defer: bool, called: &str| {
        let json = format!(r#"{{"description":"{}","defer_loading":{defer}}}"#, " word".repeat(description));
        let blocks = [definition("rare", &json), words(ToolCall, 1).named(Some(called))];
        Estimator::default().input(&request("gpt-5", blocks))
    };
    let growth = |defer, called| input(1010, defer, called) - input(10, defer, called);
    assert_eq!([growth(true, "other"), growth(true, "rare"), growth(false, "other")], [0, 1000, 1000]);
}

#[test]
fn a_text_that_was_not_kept_is_sized_by_its_length() {
    let input = |block| Estimator::default().input(&request("gpt-4o", [block]));
    assert_near(input(Block::abridged(ToolResult, 1, 50_000)), input(words(ToolResult, 10_000)), 30);
}
