//! The variables that send an agent's HTTPS through the proxy, and make it trust the run's authority.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use spendgate::Error;
use spendgate_core::budget::Command;

use crate::proxy::{Interceptor, roots};

/// Each of these replaces a client's own roots, so its file must hold those too.
const BUNDLES: [&str; 5] =
    ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO"];
const ADDED_TO_NODE: &str = "NODE_EXTRA_CA_CERTS";

static STAND_IN: LazyLock<String> = LazyLock::new(|| {
    let roots = roots::without_a_bundle().into_iter().map(|root| pem::Pem::new("CERTIFICATE", root.to_vec()));
    pem::encode_many(&Vec::from_iter(roots))
});

pub(super) fn variables(
    interceptor: &Interceptor,
    url: &str,
    folder: &Path,
) -> Result<Vec<(String, String)>, Error> {
    let system = openssl_probe::probe().cert_file;
    let fixed = [("HTTPS_PROXY", url), ("https_proxy", url), ("NODE_USE_ENV_PROXY", "1")];
    let mut variables = Vec::from(fixed.map(|(name, value)| (name.to_owned(), value.to_owned())));
    if interceptor.watches_hosts() {
        variables.extend(["HTTP_PROXY", "http_proxy"].map(|name| (name.to_owned(), url.to_owned())));
    }
    let mut written: Vec<(_, PathBuf)> = Vec::new();
    for name in BUNDLES.into_iter().chain([ADDED_TO_NODE]) {
        let own = env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let roots = if name == ADDED_TO_NODE { own } else { own.or(system.clone()) };
        // Node adds the file to its own roots, so it needs no stand-in for a missing bundle.
        let key = (roots.clone(), name == ADDED_TO_NODE && roots.is_none());
        if written.iter().all(|(of, _)| *of != key) {
            let file = folder.join(format!("{name}.pem"));
            let theirs = roots.as_ref().and_then(|roots| fs::read(roots).ok()).unwrap_or_default();
            let lacks_roots = name != ADDED_TO_NODE && theirs.trim_ascii().is_empty();
            let theirs = if lacks_roots { STAND_IN.as_bytes() } else { &theirs };
            fs::write(&file, [interceptor.certificate().as_bytes(), theirs].concat())
                .map_err(|error| Error::io("write", &file, error))?;
            written.push((key.clone(), file));
        }
        let file = written.iter().find(|(of, _)| *of == key).map(|(_, file)| file.display().to_string());
        variables.extend(file.map(|file| (name.to_owned(), file)));
    }
    Ok(variables)
}

/// The version of Node, if the command runs on one whose `fetch` ignores `HTTPS_PROXY`.
pub(super) async fn old_node(command: &Command) -> Option<String> {
    let program = command.program.as_str();
    let name = program.rsplit('/').next()?;
    if !(["node", "npx", "npm", "pnpm", "yarn", "tsx"].contains(&name) || program.contains("node_modules/")) {
        return None;
    }
    let asked =
        tokio::process::Command::new(if name == "node" { program } else { "node" }).arg("--version").output();
    let version = String::from_utf8(asked.await.ok()?.stdout).ok()?.trim().to_owned();
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
    let (major, minor) = (numbers.next()??, numbers.next()??);
    (major < 24 && (major != 22 || minor < 21)).then_some(version)
}
