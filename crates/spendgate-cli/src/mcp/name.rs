//! A server's name, from its command. It must be the same on every machine that replays the recording.

use std::path::Path;

use spendgate_core::budget::Command;

/// Programs and subcommands that start a server but do not identify it.
const LAUNCHERS: [&str; 17] = [
    "bash", "bun", "bunx", "deno", "dlx", "docker", "env", "exec", "node", "npm", "npx", "pnpm", "run", "sh",
    "tsx", "uv", "uvx",
];
/// The launchers' flags that take a value, which must not be mistaken for the server.
const FLAGS_WITH_VALUE: [&str; 10] =
    ["-c", "-e", "-v", "--directory", "--env", "--env-file", "--mount", "--project", "--python", "--with"];
const GENERIC_PARTS: [&str; 10] =
    [".", "..", "__main__", "bin", "build", "cli", "dist", "index", "lib", "src"];

pub(super) fn of(command: &Command, folder: &Path) -> String {
    let words: Vec<&str> =
        [&command.program].into_iter().chain(&command.arguments).map(String::as_str).collect();
    let name_in = |word: &str| {
        let path = Path::new(word).strip_prefix(folder).unwrap_or(Path::new(word));
        let is_generic = |part: &str| GENERIC_PARTS.contains(&part) || GENERIC_PARTS.contains(&stem(part));
        let part = path.iter().rev().filter_map(|part| part.to_str()).find(|part| !is_generic(part))?;
        // A package's version may change.
        Some(part.split(['@', ':']).find(|piece| !piece.is_empty())?.to_owned())
    };
    let is_operand = |at: &usize| {
        !words[*at].starts_with('-')
            && !words[*at].contains('=')
            && (*at == 0 || !FLAGS_WITH_VALUE.contains(&words[at - 1]))
    };
    let mut names = (0..words.len()).filter(is_operand).filter_map(|at| name_in(words[at]));
    let server = names.find(|name| !LAUNCHERS.contains(&name.as_str()) && !is_python(name));
    server.unwrap_or_else(|| "server".into())
}

fn stem(file: &str) -> &str {
    file.rsplit_once('.').map_or(file, |(stem, _)| stem)
}

fn is_python(name: &str) -> bool {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_launcher_version_folder_or_secret() {
        for (line, name) in [
            ("npx -y @modelcontextprotocol/server-filesystem@1.2 /tmp/x", "server-filesystem"),
            ("node /opt/node_modules/@scope/server-everything/dist/index.js stdio", "server-everything"),
            ("/opt/venv/bin/python3.12 -m shop.server", "shop.server"),
            ("uv run --directory /srv/a shop.py", "shop.py"),
            ("docker run -i -e TOKEN=abc -e HOST mcp/github:v2", "github"),
            ("env TOKEN=abc ./target/debug/shop", "shop"),
            ("node /checkout/dist/index.js", "server"),
        ] {
            let command = Command::from_words(line.split(' ').map(str::to_owned).collect()).unwrap();
            assert_eq!(of(&command, Path::new("/checkout")), name, "{line}");
        }
    }
}
