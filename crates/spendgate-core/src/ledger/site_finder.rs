//! Divides requests among call sites: first by their setup, and then by their step. What it learns from one run also
//! places the requests of another, as those arrive.

use std::collections::{BTreeMap, HashMap};

use super::step::{Step, Steps};
use super::template::{Template, shape};
use super::{Block, BlockKind, Ledger, Request};
use crate::util::Digest;

/// How many of the latest setups a system prompt is compared with, which keeps the time linear.
const RECENT: usize = 32;

#[derive(Debug, Default)]
pub struct SiteFinder {
    setups: Vec<Setup>,
    /// The setups of each equipment, with the system prompt that each began with.
    templates: HashMap<Digest, Vec<(Template, usize)>>,
    /// The setup of each equipment and system prompt that has been seen.
    seen: HashMap<(Digest, Digest), usize>,
}

/// The call sites that share a model, tools, an output schema and a system prompt, or its template.
#[derive(Debug, Default)]
struct Setup {
    steps: Steps,
    sites: BTreeMap<Option<Step>, usize>,
}

/// Identifies a request's model, tools and the shape of its output, and then its system prompt.
fn equipment_and_system(request: &Request, output: Digest) -> (Digest, Digest) {
    (request.equipment().then(output), request.digest_of(|kind| kind == BlockKind::System))
}

impl SiteFinder {
    /// Also returns the indexes of each site's requests. Sites are in the order of their first calls.
    pub(super) fn learn(ledger: &Ledger, indexes: &[usize]) -> (Vec<Vec<usize>>, Self) {
        let (mut finder, mut sites) = (Self::default(), Vec::new());
        for (setup, group) in finder.learn_setups(ledger, indexes).iter().enumerate() {
            let (steps, by_step) = learn_steps(ledger, group);
            finder.setups.push(Setup { steps, sites: BTreeMap::new() });
            sites.extend(by_step.into_iter().map(|(step, requests)| (setup, step, requests)));
        }
        sites.sort_by_key(|(.., requests)| ledger.records[requests[0]].call);
        let numbered = sites.into_iter().enumerate().map(|(site, (setup, step, requests))| {
            finder.setups[setup].sites.insert(step, site);
            requests
        });
        (numbered.collect(), finder)
    }

    fn learn_setups(&mut self, ledger: &Ledger, indexes: &[usize]) -> Vec<Vec<usize>> {
        let (mut groups, mut shapes) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for &index in indexes {
            let request = &ledger.records[index].request;
            let definition = request.output_definition().map(Block::digest);
            let output = *shapes.entry(definition).or_insert_with(|| shape(&request.output_schema()));
            let key = equipment_and_system(request, output);
            let setup = self.setup_of(request, key).unwrap_or_else(|| {
                self.templates.entry(key.0).or_default().push((Template::of(request), groups.len()));
                groups.push(Vec::new());
                groups.len() - 1
            });
            self.seen.insert(key, setup);
            groups[setup].push(index);
        }
        groups
    }

    fn setup_of(&self, request: &Request, key: (Digest, Digest)) -> Option<usize> {
        self.seen.get(&key).copied().or_else(|| {
            let (others, own) = (self.templates.get(&key.0)?, Template::of(request));
            others.iter().rev().take(RECENT).find(|(other, _)| own.is_same(other)).map(|(_, setup)| *setup)
        })
    }

    /// Gives the sites other numbers. One that is not in `order` is no longer found.
    pub(crate) fn renumbered(mut self, order: &[usize]) -> Self {
        let numbers = HashMap::<_, _>::from_iter(order.iter().copied().zip(0..));
        for Setup { sites, .. } in &mut self.setups {
            sites.retain(|_, site| numbers.get(site).map(|number| *site = *number).is_some());
        }
        self
    }

    /// Returns the site of a request. `continued` is that of the request whose reply is last in its history.
    pub fn site_of(&self, request: &Request, continued: Option<usize>) -> Option<usize> {
        let key = equipment_and_system(request, shape(&request.output_schema()));
        let Setup { steps, sites } = &self.setups[self.setup_of(request, key)?];
        // A setup that one site has to itself needs no instruction to tell.
        let only = sites.values().next().copied().filter(|_| sites.len() == 1);
        let continued = continued.filter(|site| sites.values().any(|own| own == site));
        continued.or(only).or_else(|| sites.get(&steps.of(&request.task()).cloned()).copied())
    }
}

/// Divides requests with one setup by their instructions. A conversation stays with its first request.
fn learn_steps(ledger: &Ledger, group: &[usize]) -> (Steps, BTreeMap<Option<Step>, Vec<usize>>) {
    let (mut tasks, mut task_of) = (Vec::new(), HashMap::<usize, usize>::new());
    for &index in group {
        let record = &ledger.records[index];
        let continued = record.parent.and_then(|parent| task_of.get(&parent).copied());
        let task = continued.unwrap_or_else(|| {
            tasks.push(record.request.task());
            tasks.len() - 1
        });
        task_of.insert(index, task);
    }
    let steps = Steps::shown_by(&Vec::from_iter(tasks.iter().map(String::as_str)));
    let step_of_task = Vec::from_iter(tasks.iter().map(|task| steps.of(task)));
    let mut sites = BTreeMap::<_, Vec<usize>>::new();
    for &index in group {
        sites.entry(step_of_task[task_of[&index]]).or_default().push(index);
    }
    let sites = sites.into_iter().map(|(step, requests)| (step.cloned(), requests)).collect();
    (steps, sites)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Ending;
    use crate::ledger::Usage;
    use crate::testing::{Agent, request};

    #[test]
    fn a_new_request_goes_to_the_site_with_its_setup_and_its_instruction() {
        let ask =
            |system: &str, task: &str| request(&[&format!("system: {system}"), &format!("user: {task}")]);
        let mut agent = Agent::live();
        for ticket in ["late", "lost"] {
            for instruction in ["Classify this ticket", "Draft a reply to"] {
                let task = format!("{instruction}: {ticket}");
                agent.ask(ask("Be exact.", &task), &format!("assistant: {task}"), Usage::default());
            }
            agent.ask(ask("You write titles.", ticket), &format!("assistant: {ticket}"), Usage::default());
        }
        let ledger = agent.end(Ending::Completed).ledger;
        let (sites, finder) = ledger.sites_and_finder();
        for (site, requests) in sites.iter().enumerate() {
            assert!(
                requests.iter().all(|&at| finder.site_of(&ledger.records[at].request, None) == Some(site))
            );
        }
        let rows = [
            (ask("Be exact.", "Classify this ticket: broken"), None, Some(0)),
            (ask("Be exact.", "Draft a reply to: broken"), None, Some(1)),
            (ask("Be exact.", "Make it shorter."), Some(1), Some(1)),
            (ask("You write titles.", "Classify this ticket: late"), Some(0), Some(2)),
            (ask("Be exact.", "Make it shorter."), None, None),
            (ask("You translate poems.", "late"), None, None),
            (Request { model: "another".into(), ..ask("You write titles.", "late") }, None, None),
        ];
        for (request, continued, site) in rows {
            assert_eq!(finder.site_of(&request, continued), site, "{}", request.task());
        }
    }
}
