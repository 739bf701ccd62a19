//! Chaos profiles: a file, one of the project's by name, or one that is built in.

use std::path::Path;

use spendgate_core::chaos::Profile;
use spendgate_core::util::text;

use super::disk::{self, MAX_WRITTEN_BYTES};
use super::{Project, write_atomically};
use crate::{Error, ErrorKind};

const FOLDER: &str = "chaos-profiles";

macro_rules! shipped {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../profiles/", $name, ".toml")))),*] };
}
const SHIPPED: [(&str, &str); 7] =
    shipped!("brownout", "flaky-streams", "malformed-json", "nightly", "outage", "rate-limit", "timeout");

/// What `chaos` runs when it is given no profile. They apply to any agent.
pub const DEFAULT_PROFILES: [&str; 3] = ["rate-limit", "timeout", "malformed-json"];

impl Project {
    /// A path is taken from the current folder, and else from the project's root.
    pub fn profile(&self, name_or_file: &str) -> Result<Profile, Error> {
        let path = Path::new(name_or_file);
        if name_or_file.contains(['/', '\\'])
            || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let found = if path.exists() { path.to_owned() } else { self.root.join(path) };
            let profile =
                disk::parse_file((&found, path), MAX_WRITTEN_BYTES, |text| Profile::parse(&stem, text))?;
            return profile.ok_or_else(|| {
                Error::of(
                    ErrorKind::NotFound,
                    format!("the profile {name_or_file} does not exist; check the path"),
                )
            });
        }
        if let Some(own) =
            self.parse(format!("{FOLDER}/{name_or_file}.toml"), |text| Profile::parse(name_or_file, text))?
        {
            return Ok(own);
        }
        if let Some((name, text)) = SHIPPED.iter().find(|(name, _)| name.eq_ignore_ascii_case(name_or_file)) {
            return Profile::parse(name, text).map_err(|error| Error::in_file(name, &error));
        }
        let own = disk::stems(&self.root.join(FOLDER), "toml")?;
        let names: std::collections::BTreeSet<&str> =
            own.iter().map(String::as_str).chain(SHIPPED.map(|(name, _)| name)).collect();
        Err(Error::of(
            ErrorKind::NotFound,
            format!(
                "there is no profile `{name_or_file}`; did you mean `{}`? (there are: {})",
                text::nearest(name_or_file, names.iter().copied()).unwrap_or_default(),
                Vec::from_iter(names).join(", ")
            ),
        ))
    }

    /// Returns the file's path from the root. A file that has other faults is kept, and this one gets a number.
    pub(crate) fn store_reproducer(
        &self,
        name: &str,
        heading: &str,
        profile: &Profile,
    ) -> Result<String, Error> {
        let _lock = self.lock();
        let mut number = 1;
        loop {
            let suffix = if number > 1 { format!("-{number}") } else { String::new() };
            let file = format!("{FOLDER}/found/{name}{suffix}.toml");
            match self.parse(&file, |text| Profile::parse(&profile.name, text)) {
                Ok(Some(saved)) if saved.to_text() == profile.to_text() => return Ok(file),
                _ if self.root.join(&file).symlink_metadata().is_ok() => number += 1,
                _ => {
                    write_atomically(&self.root.join(&file), &format!("# {heading}\n{}", profile.to_text()))?;
                    return Ok(file);
                }
            }
        }
    }
}
