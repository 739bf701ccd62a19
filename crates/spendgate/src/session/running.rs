//! Which cases are running, as the plugins tell it. A request that names no case belongs to the one that is.

use std::collections::HashMap;

/// The address of the command itself, and of its services. Each process with a plugin takes one of its own.
pub(crate) const SHARED_WORKER: usize = 0;

#[derive(Debug)]
struct Started {
    case: String,
    /// The case that waits for this one, such as the test that holds an evaluation.
    inside: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Running(HashMap<usize, Vec<Started>>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Place<'a> {
    Case(&'a str),
    Outside,
    /// Several cases are running.
    Unknown,
}

impl Running {
    pub(super) fn start(&mut self, worker: usize, case: String, inside: Option<String>) {
        self.0.entry(worker).or_default().push(Started { case, inside });
    }

    pub(super) fn end(&mut self, worker: usize, case: &str) {
        let started = self.0.entry(worker).or_default();
        if let Some(last) = started.iter().rposition(|running| running.case == case) {
            started.remove(last);
        }
    }

    pub(super) fn place(&self, worker: usize) -> Place<'_> {
        let asked = self.0.iter().filter(|(id, _)| worker == SHARED_WORKER || **id == worker);
        let mut innermost = asked.flat_map(|(_, started)| {
            let waits = |running: &Started| {
                started
                    .iter()
                    .any(|other| other.inside.as_ref() == Some(&running.case) && other.case != running.case)
            };
            started.iter().filter(move |running| !waits(running)).map(|running| running.case.as_str())
        });
        match innermost.next() {
            Some(first) if innermost.any(|other| other != first) => Place::Unknown,
            Some(case) => Place::Case(case),
            None => Place::Outside,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_belongs_to_the_innermost_case_of_its_worker() {
        type Start<'a> = (usize, &'a str, Option<&'a str>);
        let rows: [(&[Start<'_>], usize, Place<'_>); 8] = [
            (&[], 1, Place::Outside),
            (&[(1, "a", None), (2, "b", None)], 2, Place::Case("b")),
            (&[(1, "a", None)], 2, Place::Outside),
            (&[(1, "a", None)], SHARED_WORKER, Place::Case("a")),
            (&[(1, "a", None), (2, "b", None)], SHARED_WORKER, Place::Unknown),
            (&[(1, "a", None), (1, "f", Some("a")), (1, "g", Some("f"))], 1, Place::Case("g")),
            (&[(1, "a", None), (1, "row", Some("a"))], 1, Place::Case("row")),
            (&[(1, "a", None), (1, "b", None)], 1, Place::Unknown),
        ];
        for (starts, worker, expected) in rows {
            let mut running = Running::default();
            for (worker, case, inside) in starts {
                running.start(*worker, (*case).into(), inside.map(String::from));
            }
            assert_eq!(running.place(worker), expected, "{starts:?}");
        }
    }
}
