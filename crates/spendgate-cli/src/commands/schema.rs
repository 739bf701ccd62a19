use clap::{Args, ValueEnum};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;
use spendgate::{Error, Verdict};
use spendgate_core::budget::{Scenario, Settings};
use spendgate_core::chaos::Profile;
use spendgate_core::replay::Script;

use crate::output;

/// Print the JSON Schema of a TOML file, for editors
#[derive(Args, Debug)]
#[command(after_help = "Example:\n  spendgate schema scenario > scenario.schema.json")]
pub(crate) struct Schema {
    #[arg(ignore_case = true)]
    file: File,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum File {
    /// budgets/NAME.toml
    Scenario,
    /// spendgate.toml
    Settings,
    /// chaos-profiles/NAME.toml
    Profile,
    /// A scripted model
    Script,
}

impl Schema {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        let generator =
            SchemaSettings::draft07().with_transform(RecursiveTransform(remove_null)).into_generator();
        let schema = match self.file {
            File::Scenario => generator.into_root_schema_for::<Scenario>(),
            File::Settings => generator.into_root_schema_for::<Settings>(),
            File::Profile => generator.into_root_schema_for::<Profile>(),
            File::Script => generator.into_root_schema_for::<Script>(),
        };
        output::to_stdout(format!("{:#}", schema.as_value()));
        Ok(Verdict::Pass)
    }
}

/// TOML has no null, so an editor must not offer it for an optional key.
fn remove_null(schema: &mut schemars::Schema) {
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
}
