//! End-to-end tests: the built binary, real sockets and a provider that keeps its own bill.
//!
//! One test binary, so that it is linked once and the provider's tokenizer is loaded once. Ignored tests
//! need Python or Node; `.ci/run` installs the SDKs and runs them.

mod in_process;
mod pair;
mod shell_suite;
mod support;
mod tool_play;

mod analyze;
mod analyze_import;
mod attach;
mod attribution;
mod bad_input;
mod breaker;
mod cache_rules;
mod caps;
mod cases;
mod chaos;
mod durability;
mod embeddings;
mod estimate;
mod example_suite;
mod example_sweep;
mod exploring;
mod function_tools;
mod gate;
mod github;
mod hard_coded;
mod harness;
mod install;
mod intercept;
mod layers;
mod limits;
mod live;
mod made_up_keys;
mod manual;
mod mcp;
#[cfg(feature = "mcp-peers")]
mod mcp_peers;
mod metering;
mod options;
mod patterns;
mod processes;
mod proxy;
mod real_agents;
mod real_bugs;
mod recordings;
mod recovery;
mod refresh;
mod replay_catches;
mod replay_tolerates;
mod reports;
mod schedules;
mod schemas;
mod sdk_faults;
mod sdks;
mod secrets;
mod services;
mod sizes;
mod stored_formats;
mod stress;
mod stress_checks;
mod sweeps;
mod test_provider;
mod tool_contracts;
mod tool_effects;
mod tool_faults;
mod tool_loops;
mod traffic;
mod unmetered;
mod upstreams;
mod workflow;
mod zoo;
