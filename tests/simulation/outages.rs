//! A provider that goes down for good in the middle of paid runs, under an agent with no cases.

use std::sync::{Arc, Mutex};

use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use spendgate::{Session, Verdict};

use crate::engine::{InProcess, SCENARIO};
use crate::history::Mode;
use crate::model::Model;
use crate::project::Random;
use crate::world::{Tally, count, write};
use crate::{direct, play_seeds};

const TRIALS: u64 = 40;
const RUNS: usize = 3;
const BRIEF: &str = "Be brief.";
/// Without being told to be brief, the model writes this much more. One sample a side cannot show that.
const RISE: f64 = 1.4;

struct Provider {
    random: Random,
    /// How many more requests it answers.
    answers_left: usize,
}

impl Provider {
    fn answer(&mut self, request: &Value) -> Value {
        let Some(left) = self.answers_left.checked_sub(1) else {
            return json!({ "error": { "type": "server_error", "message": "The server is overloaded." } });
        };
        self.answers_left = left;
        let factor = if request["messages"][0]["content"] == BRIEF { 1.0 } else { RISE };
        let output = 400.0 * factor * self.random.random_range(0.98..1.02);
        direct::completion(request, "Done.", [20, output as u64])
    }
}

async fn play(seed: u64, tally: &mut Tally) {
    let mut random = Random::seed_from_u64(seed);
    let finished = random.random_range(1..RUNS);
    let provider = &Arc::new(Mutex::new(Provider { random, answers_left: finished }));
    let [old, new] = [BRIEF, "Be kind."].map(|system| {
        InProcess::new(async move |session: Session, (): &()| {
            let provider = provider.clone();
            let answer = move |request: &Value| provider.lock().unwrap().answer(request);
            let prompt = [system, "Where is my parcel?"];
            direct::chat(&session, "Bearer dummy", Model::Small.name(), prompt, answer).await.is_some()
        })
    });
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    write(&root.join("spendgate.toml"), &Model::Small.price_table());
    write(&root.join(format!("budgets/{SCENARIO}.toml")), "");

    let refresh = old.refresh_as(root, Mode::Live, RUNS).await;
    let replay = old.gate_as(root, Mode::Free, None).await;
    assert_eq!(replay.verdict, Verdict::Pass, "a finished run was not kept\n{refresh}\n{replay}");

    provider.lock().unwrap().answers_left = 1;
    let gate = new.gate_as(root, Mode::OnlyStale, None).await;
    assert_ne!(gate.verdict, Verdict::Pass, "{gate}");
    count(tally, format!("{finished} finished: {}", gate.verdict));
}

#[test]
fn an_outage_loses_no_finished_run_and_passes_no_rise() {
    play_seeds(TRIALS, play);
}
