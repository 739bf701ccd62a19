//! Finds every process of a run, also those that have left its process group.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, process};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};
use spendgate::internal::BusyTimes;

/// The variable by which a process knows the folder of its run.
pub(crate) const RUN_FOLDER: &str = "SPENDGATE_RUN_DIR";
/// How long a process has to end once it is asked to.
pub(crate) const NOTICE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// A child that has not been waited for, so its id is still its own.
    pub(crate) root: Option<u32>,
    pub(crate) groups: Vec<u32>,
    /// The start of an entry of the environment that only this run's processes have. Empty if there is none.
    pub(crate) mark: String,
    /// Processes that are to outlive the run. They are in none of the groups.
    pub(crate) spared: Vec<u32>,
}

impl Tree {
    pub(crate) fn marked(mark: String) -> Self {
        Self { root: None, groups: Vec::new(), mark, spared: Vec::new() }
    }

    /// All that descends from this process, without the process itself.
    pub(crate) fn below_this_process() -> Self {
        Self { root: Some(process::id()), ..Self::marked(String::new()) }
    }

    /// Signals every process, and returns how many were found.
    pub(crate) fn signal(&self, signal: Signal) -> usize {
        let is_other = |id: &u32| *id != process::id();
        let members: Vec<u32> = self.members().into_iter().filter(is_other).collect();
        // A process may end by itself at any moment, so failing to signal it is no error.
        for group in self.groups.iter().filter_map(pid) {
            let _ = kill_process_group(group, signal);
        }
        for member in members.iter().chain(&self.root.filter(is_other)).filter_map(pid) {
            let _ = kill_process(member, signal);
        }
        members.len()
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.members().is_empty()
    }

    /// Kills every process. The search is repeated, since a process may fork during it.
    pub(crate) fn kill(&self) {
        for _ in 0..8 {
            if self.signal(Signal::KILL) == 0 {
                break;
            }
        }
    }

    /// Lists the processes. Where there is no `/proc` the list is empty, and only process groups can be ended.
    fn members(&self) -> Vec<u32> {
        let mut members = Vec::new();
        let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(id) = entry.file_name().to_str().and_then(number) else { continue };
            let Some((parent, group)) = parent_and_group(id) else { continue };
            let is_marked = || {
                let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
                environment
                    .split(|&byte| byte == 0)
                    .any(|variable| variable.starts_with(self.mark.as_bytes()))
            };
            if self.root == Some(id) || self.groups.contains(&group) || (!self.mark.is_empty() && is_marked())
            {
                members.push(id);
            } else {
                children.entry(parent).or_default().push(id);
            }
        }
        let mut at = 0;
        while let Some(member) = members.get(at) {
            members.extend(children.remove(member).unwrap_or_default());
            at += 1;
        }
        members.retain(|member| !self.spared.contains(member));
        members
    }
}

/// How long each thread of a process and of its descendants has run, or waited for a core. Only Linux says so.
pub(crate) fn busy_times(root: u32) -> BusyTimes {
    let (mut times, mut processes) = (BusyTimes::new(), vec![root]);
    while let Some(process) = processes.pop() {
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            let nanos = read("schedstat").split(' ').take(2).flat_map(str::parse::<u64>).sum();
            times.extend(thread.file_name().to_str().and_then(number).zip(Some(Duration::from_nanos(nanos))));
            processes.extend(read("children").split_whitespace().filter_map(number));
        }
    }
    times
}

/// The ids of this process's parent, of its parent, and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(std::os::unix::process::parent_id()), |&id| Some(parent_and_group(id)?.0))
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id > 0)
}

fn pid(id: &u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(*id).ok()?)
}

/// Returns the ids of a process's parent and group, or `None` if it has ended.
fn parent_and_group(id: u32) -> Option<(u32, u32)> {
    let status = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The program's name comes first, in brackets, and may hold anything.
    let status = String::from_utf8_lossy(&status);
    let mut fields = status.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    Some((number(fields.next()?)?, number(fields.next()?).unwrap_or(id)))
}
