//! Finds the subagents' files of a transcript that was named by itself.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Transcript, parser_for};
use crate::find::{self, File};
use crate::input::Lines;
use crate::{Detail, Error, Format};

pub(super) fn of(files: &[File]) -> Result<Vec<File>, Error> {
    let mut found = Vec::new();
    let mut ids: HashMap<String, usize> = HashMap::new();
    let mut neighbourhoods: BTreeMap<(PathBuf, usize), &str> = BTreeMap::new();
    // A pipe can be read only once, and has no neighbours.
    for file in files.iter().filter(|file| file.is_named && file.path.is_file()) {
        let Some(head) = head(&file.path) else { continue };
        let path = find::unpacked(&file.identity);
        let Some(folder) = path.parent() else { continue };
        if head.format == Some(Format::Codex) {
            neighbourhoods.insert(codex_sessions(folder), "");
        } else if head.spawned_by.is_none() {
            // Older versions keep subagents beside the session.
            neighbourhoods.insert((folder.to_owned(), 1), "agent-");
            let subagents = path.with_extension("").join("subagents");
            if subagents.is_dir() {
                let inside =
                    find::walk(&subagents, usize::MAX)?.into_iter().filter(|path| find::is_transcript(path));
                found.extend(inside.map(|path| File::new(path, file.origin, false)));
            }
        } else {
            continue;
        }
        ids.insert(head.id, file.origin);
    }

    let mut neighbours = Vec::new();
    for ((folder, depth), prefix) in neighbourhoods {
        // A folder that was not asked for may be closed to us. A subagent that is missed shows as a gap.
        let paths = find::walk(&folder, depth).unwrap_or_default().into_iter();
        neighbours
            .extend(paths.filter(|path| find::is_transcript(path) && find::name(path).starts_with(prefix)));
    }
    let mut children: HashMap<String, Vec<(PathBuf, String)>> = HashMap::new();
    let heads: Vec<_> = neighbours.into_par_iter().filter_map(|path| Some((head(&path)?, path))).collect();
    for (head, path) in heads {
        if let Some(parent) = head.spawned_by {
            children.entry(parent).or_default().push((path, head.id));
        }
    }
    let mut wanted: Vec<_> = ids.into_iter().collect();
    while let Some((parent, origin)) = wanted.pop() {
        for (path, id) in children.remove(&parent).unwrap_or_default() {
            found.push(File::new(path, origin, false));
            wanted.push((id, origin));
        }
    }

    if !found.is_empty() {
        let mut seen: HashSet<PathBuf> = files.iter().map(|file| file.identity.clone()).collect();
        found.retain(|file| seen.insert(file.identity.clone()));
        found.sort_by(|a, b| a.path.cmp(&b.path));
    }
    Ok(found)
}

/// Returns what the first telling line of a file says.
fn head(path: &Path) -> Option<Transcript> {
    const LINES_TRIED: usize = 20;
    let mut lines = Lines::open(path).ok()?;
    for _ in 0..LINES_TRIED {
        let line = String::from_utf8_lossy(lines.next().ok()??.1);
        if let Ok(Some(mut parser)) = parser_for(&line, Detail::Figures)
            && parser.line(&line).is_ok()
        {
            return Some(parser.finish(path));
        }
    }
    None
}

/// Returns the folder to search, and how deep. Codex files its threads by `YYYY/MM/DD`, and a run can pass midnight.
fn codex_sessions(folder: &Path) -> (PathBuf, usize) {
    let is_number = |folder: &Path| find::name(folder).parse::<u16>().is_ok();
    match folder.ancestors().nth(3) {
        Some(sessions) if folder.ancestors().take(3).all(is_number) => (sessions.to_owned(), 4),
        _ => (folder.to_owned(), 1),
    }
}
