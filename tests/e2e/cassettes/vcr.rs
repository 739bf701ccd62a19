//! VCR.py, by itself and under its two plugins for pytest.

use spendgate_tests::Runtime;

use super::{Suite, installed};

const IMPORTS: &str = "import asyncio, os, uuid, pytest, vcr\nfrom bot import SEARCH, ask, search\n";
const RECORD: &[&str] = &["--record-mode=once"];

/// `without` is the one of the two plugins that is left out.
fn pytest(without: &str, search_host: &str, tests: &str) -> Suite {
    let (python, without) = (Runtime::python(), format!("no:{without}"));
    let suite = Suite::new(
        "python",
        search_host,
        &[&python, "-m", "pytest", "-p", "no:cacheprovider", "-p", &without],
    );
    suite.project.write("test_bot.py", [IMPORTS, tests].concat());
    suite.env("PYTHONPATH", &installed("python").to_string_lossy())
}

fn pytest_recording(tests: &str) -> Suite {
    pytest("vcr", "search.test", tests)
}

#[test]
#[ignore = "needs Python and the recorders"]
fn fifty_tests_go_from_init_to_a_gate_in_three_commands() {
    let tests = r#"
@pytest.fixture
def vcr_config():
    return {"filter_query_parameters": ["shop"]}

@pytest.mark.vcr
@pytest.mark.parametrize("topic", [f"item {n}" for n in range(38)] + ["a/b: \"c\"?", "thé"])
def test_answer(topic):
    assert ask(topic, stream=topic.endswith("1")) == f"On: Tell me about {topic}."

@pytest.mark.vcr
class TestResearch:
    @pytest.mark.parametrize("topic", [f"item {n}" for n in range(10)])
    def test_answer(self, topic):
        assert search(topic) == "found" and topic in ask(topic)
"#;
    let suite = pytest_recording(tests).record(RECORD).with_no_key();
    assert_eq!(suite.cassettes.len(), 50);
    let init = suite.free(&format!("init suite -- {} --block-network", suite.command.join(" ")));
    init.assert_exit(0).assert_mentions("spendgate import cassettes/test_bot --scenario suite");
    suite.assert_imports(50, 10);
    let grown = ["TestResearch::test_answer[item 1]", "test_answer[item 1]", "test_answer[item 30]"];
    let grown = grown.map(|name| format!("test_bot.py::{name}"));
    suite.assert_growth_fails("item 1,item 30", &grown.each_ref().map(String::as_str));
}

#[test]
#[ignore = "needs Python and the recorders"]
fn each_way_of_opening_a_cassette_is_followed_and_no_mode_rewrites_one() {
    let tests = r#"
import aiohttp, httpx, urllib3

@pytest.mark.vcr
@pytest.mark.default_cassette("named.yaml")
def test_named(vcr):
    assert "lamps" in ask("lamps") and (vcr.play_count == 1 and vcr.all_played or vcr.dirty)

@pytest.fixture(scope="module")
def shared():
    with vcr.use_cassette("cassettes/shared", record_mode=os.environ.get("TAPE_MODE", "once")):
        yield

@pytest.mark.vcr(serializer="json", decode_compressed_response=True, filter_headers=["authorization"])
def test_clients_that_ignore_the_proxy():
    async def fetch():
        async with aiohttp.ClientSession() as session, httpx.AsyncClient(trust_env=False) as client:
            return await (await session.get(f"{SEARCH}/a")).text(), (await client.get(f"{SEARCH}/b")).text
    assert asyncio.run(fetch()) == ("found", "found") and urllib3.request("GET", f"{SEARCH}/c").data == b"found"
    assert ask("doors")

@pytest.mark.vcr
def test_varying():
    assert ask("".join(chr(103 + byte % 20) for byte in uuid.uuid4().bytes) + " and its kin")

def test_no_call():
    pass

@pytest.mark.parametrize("topic", ["kettles", "chairs"])
def test_shared(shared, topic):
    assert topic in ask(topic)
"#;
    let suite = pytest_recording(tests).record(RECORD).env("TAPE_MODE", "all");
    // The scenario lists no host, and the cassettes know the provider by its address on loopback.
    suite
        .scenario(&["--record-mode=rewrite", "-n2"], "")
        .import()
        .assert_exit(0)
        .assert_mentions("replay_hosts");
    suite.import().assert_exit(2).assert_mentions("--force");
    let gate = suite.gate();
    let run = gate.assert_exit(0).run();
    assert_eq!((run.metric("requests"), run.metric("tool_calls")), (5, 3), "{gate}");
    suite.assert_growth_fails("chairs", &["test_bot.py::test_shared[chairs]"]);
}

#[test]
#[ignore = "needs Python and the recorders"]
fn a_cassette_that_is_older_than_its_test_is_stale_and_hides_no_growth() {
    let tests = r#"
IS_LATER = "GROWN" in os.environ

@pytest.mark.vcr
@pytest.mark.parametrize("topic", ["lamps", "kettles"])
def test_answer(topic):
    assert ask(topic)

@pytest.mark.vcr
def test_asks_twice():
    assert all(ask("chairs") for _ in range(1 + IS_LATER))

@pytest.mark.skipif(not IS_LATER, reason="not written yet")
def test_new():
    assert ask("tables")

@pytest.mark.vcr
@pytest.mark.skipif(IS_LATER, reason="given up")
def test_old():
    assert ask("sofas")

@pytest.mark.vcr
def test_broken():
    assert ask("stools") and not IS_LATER
"#;
    let suite = pytest_recording(tests).record(RECORD).with_no_key().env("GROWN", "kettles");
    let import = suite.scenario(&["-x"], "").import();
    import
        .assert_exit(3)
        .assert_mentions(
            "holds:\n    test_bot.py::test_answer[kettles]\n    test_bot.py::test_asks_twice\nNot",
        )
        .assert_mentions("[command-failed] test_bot.py::test_broken")
        .assert_mentions("on its cassette:\n    test_bot.py::test_broken")
        .assert_mentions("has no cassette:\n    test_bot.py::test_new (")
        .assert_mentions("Opened by no test:\n    cassettes/test_bot/test_old.yaml");
    let gate = suite.gate();
    let run = gate.assert_exit(1).run();
    assert!(run.cases_with("verdict", "fail").contains(&"test_bot.py::test_answer[kettles]"), "{gate}");
    assert!(!run.cases_with("verdict", "pass").contains(&"test_bot.py::test_asks_twice"), "{gate}");
    assert!(run.cases_with("verdict", "pass").contains(&"test_bot.py::test_answer[lamps]"), "{gate}");
}

#[test]
#[ignore = "needs Python and the recorders"]
fn a_test_whose_first_request_is_not_in_its_cassette_is_no_new_test() {
    let tests = r#"
import openai
@pytest.mark.vcr
def test_kept():
    assert ask("lamps")

@pytest.mark.vcr
def test_moved():
    if "GROWN" not in os.environ:
        assert ask("chairs")
    else:
        openai.OpenAI().responses.create(model="gpt-4o", instructions="Be kind. " * 20, input="chairs " * 900)

@pytest.fixture(scope="module")
def shared():
    with vcr.use_cassette("cassettes/shared.yaml"):
        yield

@pytest.mark.parametrize("topic", ["sofas"] + ["stools"] * ("GROWN" in os.environ))
def test_shared(shared, topic):
    assert ask(topic)
"#;
    let suite = pytest_recording(tests).record(RECORD).with_no_key();
    suite.scenario(&[], "").import().assert_exit(0);
    let stored = suite.project.files("budgets/recordings");
    let suite = suite.env("GROWN", "");
    suite.free("import cassettes --scenario suite --force").assert_exit(3);
    let kept = suite.project.files("budgets/recordings");
    assert!(kept.keys().eq(stored.keys()), "a recording was deleted");

    std::fs::remove_dir_all(suite.project.path("budgets")).unwrap();
    suite
        .scenario(&[], "")
        .import()
        .assert_exit(3)
        .assert_mentions("holds:\n    test_bot.py::test_moved")
        .assert_mentions("has no cassette:\n    test_bot.py::test_shared[stools]");
    let gate = suite.gate();
    assert_eq!(
        gate.assert_exit(1).run().cases_with("verdict", "fail"),
        ["test_bot.py::test_moved"],
        "{gate}"
    );
}

const RESEARCH: &str = r#"
@pytest.mark.vcr(match_on=["method", "path"])
@pytest.mark.parametrize("topic", ["lamps", "kettles"])
def test_research(topic):
    assert search(topic) == "found" and topic in ask(topic)
"#;

#[test]
#[ignore = "needs Python and the recorders"]
fn pytest_vcr_goes_on_answering_for_a_service_on_this_machine() {
    let suite = pytest("recording", "127.0.0.1", RESEARCH).record(&[]).with_no_key();
    suite.scenario(&["--vcr-record=all"], "replay_hosts = ['*']").assert_imports(2, 0);
    // With no spendgate, the cassettes answer as before.
    let suite = suite.env("OPENAI_API_KEY", "none");
    suite.run_alone(&["--vcr-record=none"]).assert_exit(0);
    suite.assert_growth_fails("lamps", &["test_bot.py::test_research[lamps]"]);
}

#[test]
#[ignore = "needs Python and the recorders"]
fn a_live_refresh_meters_a_test_that_has_a_cassette() {
    let mut suite = pytest_recording(RESEARCH).record(RECORD);
    suite.provider =
        spendgate_tests::Provider::with().model(|it| spendgate_tests::Reply::text(it.task())).start();
    suite.project = suite.project.upstream(&suite.provider);
    // The search service is in neither list, so its cassette goes on standing in for it.
    suite.scenario(&["--record-mode=all"], "");
    let recorded = suite.free("baseline refresh --live --report REPORT");
    assert_eq!(recorded.assert_exit(0).run().metric("total_tokens"), suite.provider.bill().total_tokens());
    suite.provider.stop();
    suite.assert_growth_fails("lamps", &["test_bot.py::test_research[lamps]"]);
}

#[test]
#[ignore = "needs Python and the recorders"]
fn a_model_call_that_a_cassette_still_answers_is_no_pass() {
    let tests = r#"
import openai
@pytest.mark.vcr
def test_seen():
    assert ask("lamps")

@pytest.mark.vcr
def test_hard_coded():
    client = openai.OpenAI(base_url=os.environ["OWN_ADDRESS"])
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hello"}])
"#;
    let suite = pytest_recording(tests);
    let address = format!("{}/v1", suite.provider.url());
    let suite = suite.env("OWN_ADDRESS", &address).record(RECORD);
    suite.scenario(&[], "").import().assert_exit(3).assert_mentions("test_hard_coded");
    suite
        .gate()
        .assert_exit(3)
        .assert_mentions("test_hard_coded")
        .run()
        .assert_finding("not-intercepted", "inconclusive");
}

#[test]
#[ignore = "needs the wheel and the recorders"]
fn a_program_that_never_imports_spendgate_has_its_cassettes_calls_metered() {
    let program = r#"
import vcr
from bot import ask
with vcr.use_cassette("cassettes/one.yaml", match_on=["method"]):
    assert "lamps" in ask("lamps")
"#;
    let suite = Suite::new("python", "search.test", &[&Runtime::python(), "program.py"]);
    suite.project.write("program.py", program);
    let mut suite = suite.env("PYTHONPATH", &installed("python").to_string_lossy()).record(&[]);
    suite.provider =
        spendgate_tests::Provider::with().model(|it| spendgate_tests::Reply::text(it.task())).start();
    suite.project = suite.project.upstream(&suite.provider);
    suite.project.write("program.py", format!("{program}ask('chairs')"));
    suite.scenario(&[], "").free("baseline refresh --live").assert_exit(0);
    assert_eq!(suite.provider.bill().requests, 2);
    suite.provider.stop();
    suite.gate().assert_exit(0);
    suite.env("GROWN", "lamps").gate().assert_exit(1);
}
