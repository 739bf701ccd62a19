//! `init --ci github`: writes the workflows of ci/github into a repository.

use std::collections::BTreeSet;
use std::path::Path;

use spendgate::Error;
use spendgate::internal::{Project, write_atomically};
use spendgate_core::util::text::printable;

use crate::output;

macro_rules! shipped {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../github/", $name)))),*] };
}
const FILES: [(&str, &str); 5] = shipped!(
    "actions/spendgate/action.yml",
    "workflows/spendgate-gate.yml",
    "workflows/spendgate-chaos.yml",
    "workflows/spendgate-refresh.yml",
    "workflows/spendgate-drift.yml"
);
const GATE: &str = FILES[1].0;
const DRIFT: &str = FILES[4].0;

/// Keeps or drops the lines between `# begin live` and `# end live`, and drops those two.
fn with_live_parts(template: &str, is_live: bool) -> String {
    let (mut text, mut is_inside) = (String::new(), false);
    for line in template.split_inclusive('\n') {
        match line.trim() {
            "# begin live" => is_inside = true,
            "# end live" => is_inside = false,
            _ if is_live || !is_inside => text += line,
            _ => {}
        }
    }
    // Only the live job refers to this anchor, and actionlint rejects one that is unused.
    if is_live { text } else { text.replace("&find-accepted\n        ", "") }
}

/// A JSON string is also a YAML one. GitHub would evaluate `${{` in it all the same.
fn quoted(text: &str) -> Result<String, Error> {
    if text.contains("${{") {
        return Err(Error::new(format!("a workflow cannot hold `{text}` as text; leave out the `${{{{`")));
    }
    Ok(serde_json::Value::from(text).to_string())
}

/// Gives the live steps each key that a scenario names, from the secret of that name.
fn with_keys(project: &Project, template: &str) -> Result<String, Error> {
    let line = |key: &str| format!("          {key}: ${{{{ secrets.{key} }}}}\n");
    let last = line("GEMINI_API_KEY");
    if !template.contains(&last) {
        return Ok(template.to_owned());
    }
    let mut keys = BTreeSet::new();
    for name in project.scenario_names()? {
        for key in project.scenario(&name)?.keys.unwrap_or_default() {
            if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(Error::new(format!(
                    "{}: `{key}` in `keys` cannot name a secret; use only letters, digits and `_`",
                    Project::scenario_file(&name)
                )));
            }
            keys.insert(line(&key));
        }
    }
    keys.retain(|key| !template.contains(key));
    Ok(template.replace(&last, &(last.clone() + &String::from_iter(keys))))
}

fn repository(project: &Project) -> &Path {
    project.root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&project.root)
}

/// What pip is given for `--install-from`. It runs at the top of the repository, so a wheel's path is from there.
pub(super) fn source(project: &Project, given: &str) -> Result<String, Error> {
    if given.contains("://") || !given.to_ascii_lowercase().ends_with(".whl") {
        return Ok(given.to_owned());
    }
    let repository = repository(project);
    let from_here = std::path::absolute(given).unwrap_or_default();
    let Some(wheel) = [repository.join(given), from_here].into_iter().find(|path| path.is_file()) else {
        return Err(Error::new(format!(
            "--install-from names the wheel {given}, which does not exist; copy it into the repository, or give its URL"
        )));
    };
    Ok(wheel.strip_prefix(repository).unwrap_or(&wheel).to_string_lossy().into_owned())
}

/// The commit of spendgate that a Cargo project has locked, as pip names it. Its tests need that very release.
pub(super) fn source_in_cargo_lock(project: &Project) -> Option<String> {
    let lock = project
        .root
        .ancestors()
        .find_map(|folder| std::fs::read_to_string(folder.join("Cargo.lock")).ok())?;
    let lock: toml::Table = lock.parse().ok()?;
    let mut packages = lock.get("package")?.as_array()?.iter();
    let own =
        packages.find(|package| package.get("name").and_then(toml::Value::as_str) == Some("spendgate"))?;
    let (address, commit) =
        own.get("source")?.as_str().filter(|it| it.starts_with("git+"))?.split_once('#')?;
    let source = format!("{}@{commit}", address.split('?').next()?);
    (Project::scrubber().scrub(&source) == source).then_some(source)
}

/// `source` is what pip installs spendgate from. `is_live` adds the gate's live job and the nightly live run.
pub(super) fn write(project: &Project, source: Option<&str>, is_live: bool) -> Result<(), Error> {
    let (root, repository) = (&project.root, repository(project));
    let within = root.strip_prefix(repository).unwrap_or(Path::new("")).to_string_lossy();
    let folder = if within.is_empty() { ".".into() } else { quoted(&within)? };
    let setting = format!("SOURCE: {}", quoted(source.unwrap_or_default())?);
    let mut lacks_source = false;
    for (name, template) in FILES.into_iter().filter(|(name, _)| is_live || *name != DRIFT) {
        let path = repository.join(".github").join(name);
        if path.exists() {
            output::to_stdout(format!("Kept .github/{name}, which exists already."));
            if is_live
                && name == GATE
                && !std::fs::read_to_string(&path).unwrap_or_default().contains("--live")
            {
                output::to_stdout("It has no live job. To add one, delete that file and run this again.");
            }
            continue;
        }
        let text = with_live_parts(template, is_live)
            .replace("working-directory: .\n", &format!("working-directory: {folder}\n"));
        let text = with_keys(project, &text.replace("SOURCE: \"\"", &setting))?;
        lacks_source |= text.contains("SOURCE: \"\"");
        write_atomically(&path, &text)?;
        output::to_stdout(format!("Wrote .github/{name}."));
    }
    if std::env::current_dir().is_ok_and(|here| here != repository) {
        output::to_stdout(format!("They are in {}.", printable(&repository.to_string_lossy())));
    }
    if is_live {
        output::to_stdout(
            "Live runs cost money. Add your provider's key to the repository's secrets, and check MAX_COST in the workflows.",
        );
    }
    if lacks_source {
        output::to_stdout(format!(
            "Before you push, set SOURCE in .github/{} to where CI gets spendgate.",
            FILES[0].0
        ));
    }
    Ok(())
}
