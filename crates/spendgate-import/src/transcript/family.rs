//! Groups transcripts into runs: a top-level file, with the files of its subagents at any depth.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use spendgate_core::util::text;

use super::{Transcript, ledger};
use crate::Imported;
use crate::find::{self, File};

/// The files of one run, the top-level one first.
#[derive(Debug)]
pub(crate) struct Family(Vec<Transcript>);

/// Returns the indexes of each family's files.
pub(super) fn group(transcripts: &[Transcript]) -> Vec<Vec<usize>> {
    let mut by_id: HashMap<&str, usize> = HashMap::new();
    let mut by_folder: HashMap<PathBuf, usize> = HashMap::new();
    for (at, transcript) in transcripts.iter().enumerate() {
        // A Claude Code subagent has its session's id, and must not be taken for it.
        if transcript.spawned_by.as_ref() != Some(&transcript.id) {
            by_id.entry(&transcript.id).or_insert(at);
            by_folder.insert(find::unpacked(&transcript.file.identity).with_extension(""), at);
        }
    }
    let parents: Vec<Option<usize>> = (transcripts.iter())
        .map(|transcript| {
            let by_place = session_folder(&transcript.file.identity).and_then(|folder| by_folder.get(folder));
            by_place.or_else(|| by_id.get(transcript.spawned_by.as_deref()?)).copied()
        })
        .collect();

    let mut families: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for at in 0..transcripts.len() {
        let mut seen = HashSet::new();
        let line = std::iter::successors(Some(at), |&child| parents[child]).take_while(|&up| seen.insert(up));
        // Files that name each other as parents each stand alone.
        let root = line.last().filter(|&root| parents[root].is_none()).unwrap_or(at);
        families.entry(root).or_insert_with(|| vec![root]).extend((at != root).then_some(at));
    }
    families.into_values().collect()
}

/// Returns the folder that has the session's name, for a file in its `subagents`.
pub(super) fn session_folder(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).find(|folder| folder.ends_with("subagents"))?.parent()
}

pub(super) fn gather(transcripts: Vec<Transcript>, families: Vec<Vec<usize>>) -> Vec<Family> {
    let mut transcripts: Vec<_> = transcripts.into_iter().map(Some).collect();
    let mut take =
        |members: Vec<usize>| members.into_iter().filter_map(|at| transcripts[at].take()).collect();
    families.into_iter().map(|members| Family(take(members))).collect()
}

impl Family {
    /// Returns the named paths that have a part in this run's spend.
    pub(crate) fn origins(&self) -> impl Iterator<Item = usize> {
        let has_spend = self.0.iter().flat_map(Transcript::calls).any(|call| !call.is_copy);
        self.0.iter().filter(move |member| has_spend || member.file.is_named).map(|member| member.file.origin)
    }

    /// Returns the run, and its top-level file.
    pub(crate) fn into_run(mut self) -> (Imported, File) {
        let is_named = self.0.iter().any(|member| member.file.is_named);
        let file = File { is_named, ..self.0[0].file.clone() };
        let mut notes: Vec<String> =
            self.0.iter_mut().flat_map(|member| std::mem::take(&mut member.notes)).collect();
        let copies = self.0[0].calls().filter(|call| call.is_copy).count();
        if copies > 0 {
            let copies = text::count(copies, "call");
            notes
                .push(format!("it starts from a copy of another transcript; {copies} count there, not here"));
        }
        let missing =
            self.0.iter().map(|member| member.spawned).sum::<usize>().saturating_sub(self.0.len() - 1);
        if missing > 0 {
            let gap = format!("no transcript was found for {}", text::count(missing, "subagent"));
            self.0[0].gaps.push(gap);
            self.0[0].unread.subagents += missing;
        }
        let format = self.0.iter().find_map(|member| member.format);
        (Imported { format, notes, ledger: ledger::of(self.0), ..Imported::empty(&file.path) }, file)
    }
}
