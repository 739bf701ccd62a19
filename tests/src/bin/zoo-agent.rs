//! The zoo's agent, with the bug that its argument names. With `verify` it checks that the refund was made.

use std::path::PathBuf;
use std::{env, fs};

use spendgate_tests::http::Request;
use spendgate_tests::zoo::{TIMEOUT, ZooAgent};

fn main() -> Result<(), &'static str> {
    let receipt =
        PathBuf::from(env::var_os("SPENDGATE_RUN_DIR").expect("spendgate started this")).join("refunded");
    let bug = env::args().nth(1).expect("a bug is named");
    if bug == "verify" {
        return receipt.exists().then_some(()).ok_or("no refund was made");
    }
    let base = env::var("OPENAI_BASE_URL").expect("spendgate started this");
    let post = async |body: String| {
        // It states its timeout as the official SDKs do, so that no sweep has to wait for it.
        let mut request = Request::post("/chat/completions", body);
        if bug != "has-no-timeout" {
            request = request.header("x-stainless-timeout", &TIMEOUT.as_secs().to_string());
        }
        let mut response = request.send(&base).ok()?;
        let wait = response.headers.get("retry-after").and_then(|seconds| seconds.parse().ok());
        Some((response.status, wait, response.body.text().ok()?))
    };
    let agent = ZooAgent {
        bug: &bug,
        post,
        refund: || fs::write(&receipt, "").expect("the run's folder is writable"),
    };
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime")
        .block_on(agent.run())
}
