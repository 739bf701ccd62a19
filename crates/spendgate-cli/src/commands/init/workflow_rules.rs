//! Whether the `workflow: rules` of a GitLab project let a merge request have a pipeline.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// GitLab's own templates that allow only the pipelines of branches and tags.
const BRANCH_TEMPLATES: [&str; 2] = ["Workflows/Branch-Pipelines.gitlab-ci.yml", "Auto-DevOps.gitlab-ci.yml"];
/// How many files are followed, which also ends a circle of includes.
const MAX_FILES: usize = 150;
const MAX_NESTING: usize = 16;

/// Returns the file whose rules leave out merge requests, if the pipeline in `main` has such rules.
pub(super) fn file_against_merge_requests(
    main: &str,
    read: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    // A file's own rules replace those that it includes, and a later include's replace an earlier one's.
    let mut waiting = vec![main.to_owned()];
    for _ in 0..MAX_FILES {
        let file = waiting.pop()?;
        if BRANCH_TEMPLATES.contains(&file.as_str()) {
            return Some(file);
        }
        let text = read(file.trim_start_matches('/')).unwrap_or_default();
        let document: Value =
            serde_saphyr::from_multiple(&text).unwrap_or_default().pop().unwrap_or_default();
        if let Some(rules) = document.pointer("/workflow/rules") {
            return (decide(rules, &document, MAX_NESTING) != Some(true)).then_some(file);
        }
        let includes =
            document["include"].as_array().map_or(std::slice::from_ref(&document["include"]), Vec::as_slice);
        let names =
            includes.iter().filter_map(|it| it.as_str().or(it["local"].as_str()).or(it["template"].as_str()));
        waiting.extend(names.map(str::to_owned));
    }
    None
}

/// Returns whether the first rule that fits a merge request lets it run, or `None` if no rule fits.
fn decide(rules: &Value, document: &Value, depth: usize) -> Option<bool> {
    let depth = depth.checked_sub(1)?;
    match rules {
        // This is a `!reference`. One to another file cannot be judged.
        Value::Array(path) if path.first().is_some_and(Value::is_string) => {
            let found = path.iter().try_fold(document, |value, key| value.get(key.as_str()?));
            found.map_or(Some(true), |rules| decide(rules, document, depth))
        }
        Value::Array(rules) => rules.iter().find_map(|rule| decide(rule, document, depth)),
        rule => {
            let allows = rule["when"] != "never";
            let fits = match rule["if"].as_str() {
                Some(condition) => Condition::holds(condition, allows),
                None => allows || rule["changes"].is_null() && rule["exists"].is_null(),
            };
            fits.then_some(allows)
        }
    }
}

/// The rest of an `if`, as it is read for an ordinary merge request.
struct Condition<'a> {
    tokens: std::iter::Peekable<std::vec::IntoIter<&'a str>>,
    /// What a comparison gives if it depends on the project.
    unknown: bool,
}

impl<'a> Condition<'a> {
    /// A rule that lets some merge requests run, such as those into one branch, is the project's own choice.
    fn holds(text: &'a str, allows: bool) -> bool {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#""[^"]*"|'[^']*'|/(?:\\.|[^/\\])*/\w*|\$\{\w+\}|\$?\w+|[=!][=~]|&&|\|\||[()!]"#)
                .expect("the pattern is valid")
        });
        let tokens = Vec::from_iter(TOKEN.find_iter(text).map(|token| token.as_str()));
        let unknown = allows && text.to_lowercase().contains("merge_request");
        Self { tokens: tokens.into_iter().peekable(), unknown }.any(MAX_NESTING)
    }

    fn any(&mut self, depth: usize) -> bool {
        let mut holds = self.all(depth);
        while self.tokens.next_if_eq(&"||").is_some() {
            holds |= self.all(depth);
        }
        holds
    }

    fn all(&mut self, depth: usize) -> bool {
        let mut holds = self.term(depth);
        while self.tokens.next_if_eq(&"&&").is_some() {
            holds &= self.term(depth);
        }
        holds
    }

    fn term(&mut self, depth: usize) -> bool {
        let Some((first, depth)) = self.tokens.next().zip(depth.checked_sub(1)) else { return false };
        match first {
            "!" => !self.term(depth),
            "(" => {
                let holds = self.any(depth);
                self.tokens.next();
                holds
            }
            left => {
                let operator = self.tokens.next_if(|token| ["==", "!=", "=~", "!~"].contains(token));
                let (operator, right) =
                    operator.map_or(("!=", "null"), |it| (it, self.tokens.next().unwrap_or_default()));
                compare(left, operator, right).unwrap_or(self.unknown)
            }
        }
    }
}

fn compare(left: &str, operator: &str, right: &str) -> Option<bool> {
    let (left, right) = (value(left)?, value(right)?);
    let is_met = if operator.ends_with('~') {
        let (pattern, flags) = right.strip_prefix('/')?.rsplit_once('/')?;
        regex::RegexBuilder::new(pattern).case_insensitive(flags.contains('i')).build().ok()?.is_match(left)
    } else {
        left == right
    };
    Some(is_met != operator.starts_with('!'))
}

/// The text of a token in any merge request's pipeline. A variable that is not set there is empty.
fn value(token: &str) -> Option<&str> {
    let Some(variable) = token.strip_prefix('$') else {
        return Some(if token == "null" { "" } else { token.trim_matches(['"', '\'']) });
    };
    Some(match variable.trim_matches(['{', '}']) {
        "CI_PIPELINE_SOURCE" => "merge_request_event",
        "CI_COMMIT_BRANCH" | "CI_COMMIT_TAG" => "",
        "CI_MERGE_REQUEST_ID" | "CI_MERGE_REQUEST_IID" | "CI_OPEN_MERGE_REQUESTS" => "1",
        "CI_COMMIT_REF_NAME" | "CI_COMMIT_REF_SLUG" => "a-change",
        "CI_DEFAULT_BRANCH" => "main",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn culprit(main: &str, other: &str) -> Option<String> {
        let files = [("main.yml", main), ("other.yml", other)];
        file_against_merge_requests("main.yml", |name| {
            Some(files.iter().find(|it| it.0 == name)?.1.to_owned())
        })
    }

    #[test]
    fn the_first_rule_that_fits_a_merge_request_decides() {
        for (rules, runs) in [
            ("- if: $CI_COMMIT_BRANCH\n- if: $CI_COMMIT_TAG", false),
            ("- if: $FORCE\n- if: $CI_PIPELINE_SOURCE == 'push'", false),
            ("- if: $CI_COMMIT_REF_NAME == $CI_DEFAULT_BRANCH", false),
            ("- if: $CI_PIPELINE_SOURCE != \"merge_request_event\" && $A", false),
            ("- if: $CI_PIPELINE_SOURCE =~ /^(push|web)$/", false),
            ("- if: $CI_MERGE_REQUEST_IID\n  when: never\n- when: always", false),
            ("- if: $CI_COMMIT_BRANCH && ($A || $CI_OPEN_MERGE_REQUESTS)", false),
            ("- !reference [.shared, branches]", false),
            ("- !reference [.shared, branches]\n- if: $CI_MERGE_REQUEST_ID", true),
            ("- !reference [.elsewhere, rules]", true),
            ("- if: $CI_COMMIT_TAG || $CI_PIPELINE_SOURCE == \"merge_request_event\"", true),
            ("- if: $CI_PIPELINE_SOURCE =~ /PUSH|MERGE/i", true),
            ("- if: $CI_MERGE_REQUEST_TARGET_BRANCH_NAME == 'develop'", true),
            ("- if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS\n  when: never\n- when: always", true),
            ("- if: $CI_MERGE_REQUEST_TITLE =~ /^Draft/\n  when: never\n- if: $CI_COMMIT_TAG == null", true),
        ] {
            let indented = rules.replace('\n', "\r\n    ");
            let main =
                format!(".shared:\n  branches: [if: $CI_COMMIT_BRANCH]\nworkflow:\n  rules:\n    {indented}");
            assert_eq!(culprit(&main, "").is_none(), runs, "{rules}");
        }
    }

    #[test]
    fn included_rules_count_unless_they_are_replaced() {
        let branches = "workflow: { rules: [if: $CI_COMMIT_BRANCH] }";
        for (main, expected) in [
            ("stages: [test]", None),
            ("include: main.yml", None),
            ("include: /other.yml", Some("/other.yml")),
            ("include: [local: other.yml, local: absent.yml]\nworkflow: { name: A }", Some("other.yml")),
            ("include: other.yml\nworkflow: { rules: [when: always] }", None),
            ("include: { template: Auto-DevOps.gitlab-ci.yml }", Some("Auto-DevOps.gitlab-ci.yml")),
        ] {
            assert_eq!(culprit(main, branches).as_deref(), expected, "{main}");
        }
    }
}
