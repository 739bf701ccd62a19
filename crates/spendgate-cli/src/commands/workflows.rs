//! `init --ci github`: writes the workflows of ci/github into a repository.

use std::path::Path;

use spendgate::Error;
use spendgate::internal::{Project, write_atomically};
use spendgate_core::util::text::printable;

use crate::output;

macro_rules! shipped {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../github/", $name)))),*] };
}
const FILES: [(&str, &str); 4] = shipped!(
    "actions/spendgate/action.yml",
    "workflows/spendgate-gate.yml",
    "workflows/spendgate-chaos.yml",
    "workflows/spendgate-refresh.yml"
);

/// A JSON string is also a YAML one. GitHub would evaluate `${{` in it all the same.
fn quoted(text: &str) -> Result<String, Error> {
    if text.contains("${{") {
        return Err(Error::new(format!("a workflow cannot hold `{text}` as text; leave out the `${{{{`")));
    }
    Ok(serde_json::Value::from(text).to_string())
}

/// `source` is what pip installs spendgate from.
pub(super) fn write(project: &Project, source: Option<&str>) -> Result<(), Error> {
    let root = &project.root;
    let repository = root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(root);
    let within = root.strip_prefix(repository).unwrap_or(Path::new("")).to_string_lossy();
    let folder = if within.is_empty() { ".".into() } else { quoted(&within)? };
    let setting = format!("SOURCE: {}", quoted(source.unwrap_or_default())?);
    let mut lacks_source = false;
    for (name, template) in FILES {
        let path = repository.join(".github").join(name);
        if path.exists() {
            output::to_stdout(format!("Kept .github/{name}, which exists already."));
            continue;
        }
        let text = template.replace("working-directory: .\n", &format!("working-directory: {folder}\n"));
        let text = text.replace("SOURCE: \"\"", &setting);
        lacks_source |= text.contains("SOURCE: \"\"");
        write_atomically(&path, &text)?;
        output::to_stdout(format!("Wrote .github/{name}."));
    }
    if std::env::current_dir().is_ok_and(|here| here != repository) {
        output::to_stdout(format!("They are in {}.", printable(&repository.to_string_lossy())));
    }
    if lacks_source {
        output::to_stdout(format!(
            "Before you push, set SOURCE in .github/{} to where CI gets spendgate.",
            FILES[0].0
        ));
    }
    Ok(())
}
