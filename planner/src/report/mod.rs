//! Plans and applications, for people to read.

pub(crate) mod diagnosis;
mod markdown;
pub(crate) mod status;
mod text;

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::k8s::object::{CLAIM, ObjectRef, POD, SECRET, SET};
use crate::plan::Plan;
use crate::plan::step::{Action, Step};

/// Text that is safe on a terminal: control characters, and those that reorder or hide text, are spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\t')
            || matches!(c, '\u{200b}' | '\u{200e}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

impl Plan {
    /// How many steps there are, how many pods restart, and what objects and data are deleted.
    pub fn headline(&self) -> String {
        format!("{}: {}", self.app, self.summary())
    }

    /// The headline, without the application's name.
    pub(crate) fn summary(&self) -> String {
        if !self.refusals.is_empty() {
            let reasons = count(self.refusals.len(), "reason", "reasons");
            return format!("refused for {reasons}, nothing new is written");
        }
        if self.steps.is_empty() {
            return "no changes".into();
        }
        let certain = self.restarts();
        let possible = self.steps.iter().flat_map(Step::possible_restarts).filter(|pod| !certain.contains(pod));
        let mut parts = vec![count(self.steps.len(), "step", "steps")];
        let workloads = self.steps.iter().filter(|step| step.replaces_pods).count();
        match certain.len() {
            0 if workloads > 0 => {}
            0 => parts.push("no pod restarts".into()),
            1 => parts.push("1 pod restarts".into()),
            pods => parts.push(format!("{pods} pods restart ({} at a time)", self.max_unavailable)),
        }
        if workloads > 0 {
            parts.push(count(workloads, "workload replaces its own pods", "workloads replace their own pods"));
        }
        match possible.collect::<BTreeSet<_>>().len() {
            0 => {}
            pods => parts.push(format!("{pods}{} may have to", if certain.is_empty() { "" } else { " more" })),
        }
        match self.steps.iter().filter(|step| step.action == Action::ScaleDown).count() {
            0 => {}
            members => parts.push(count(members, "member leaves", "members leave")),
        }
        for (action, one, many) in [
            (Action::ResizePod, "pod is resized in place", "pods are resized in place"),
            (Action::SwitchClaims, "member moves to a copy of its volumes", "members move to copies of their volumes"),
            (Action::ReplaceClaims, "member starts on empty volumes", "members start on empty volumes"),
        ] {
            let steps = self.steps.iter().filter(|step| step.action == action).count();
            parts.extend((steps > 0).then(|| count(steps, one, many)));
        }
        let claims: Vec<_> = self.deleted_claims().into_iter().map(|claim| claim.name).collect();
        let deleted = self.deleted_objects();
        parts.extend(deletions(&deleted));
        parts.push(match claims.len() {
            0 if deleted.iter().any(|id| id.is(SECRET)) => "no claim is deleted".into(),
            0 => "no data is deleted".into(),
            number => format!("DATA IS DELETED in {}: {}", count(number, "claim", "claims"), fold_names(&claims)),
        });
        parts.join(", ")
    }

    /// Without claims that hold data, which the headline names anyway, and hooks that this plan makes and then clears away.
    fn deleted_objects(&self) -> BTreeSet<&ObjectRef> {
        let targets = |actions: &[Action]| {
            self.steps.iter().filter(|it| actions.contains(&it.action)).map(|it| &it.target).collect::<BTreeSet<_>>()
        };
        let mut deleted = targets(&[Action::Delete]);
        let with_data = self.deleted_claims();
        deleted.retain(|id| !with_data.contains(id));
        let made = targets(&[Action::Create, Action::Recreate]);
        deleted.retain(|id| id.is(SET) || !made.contains(id));
        deleted
    }

    /// The steps, with each run of like ones as one row.
    fn rows(&self) -> Vec<Row<'_>> {
        let is_like = |a: &Step, b: &Step| {
            let likeness = |s: &Step| (s.action, s.unverified, s.may_restart.is_empty(), s.diff.is_empty());
            let is_same_list = a.target.kind == b.target.kind && a.target.namespace == b.target.namespace;
            a.diff.is_empty() && likeness(a) == likeness(b) && a.reason == b.reason && is_same_list
        };
        self.steps.chunk_by(is_like).map(|steps| Row::new(steps, &self.namespace)).collect()
    }

    fn name_of(&self, target: &ObjectRef) -> String {
        format!("{target}{}", elsewhere(target, &self.namespace))
    }
}

/// Counts the objects, and names those that are hardest to bring back.
fn deletions(deleted: &BTreeSet<&ObjectRef>) -> Option<String> {
    const MOST_NAMES: usize = 6;
    let precious = [SET, SECRET].into_iter().flat_map(|kind| deleted.iter().filter(move |id| id.is(kind)));
    let mut names: Vec<_> = precious.map(ToString::to_string).collect();
    let total = count(deleted.len(), "object is deleted", "objects are deleted");
    names.truncate(MOST_NAMES);
    match (names.len(), deleted.len() - names.len()) {
        (0, 0) => None,
        (0, _) => Some(total),
        (_, 0) => Some(format!("{total} ({})", names.join(", "))),
        (_, more) => Some(format!("{total} ({} and {more} more)", names.join(", "))),
    }
}

struct Row<'a> {
    ids: String,
    action: Action,
    targets: String,
    reason: String,
    diff: &'a str,
}

impl<'a> Row<'a> {
    fn new(steps: &'a [Step], home: &str) -> Self {
        let (first, last) = (&steps[0], &steps[steps.len() - 1]);
        let names: Vec<_> =
            steps.iter().map(|step| step.member.as_ref().unwrap_or(&step.target.name).clone()).collect();
        let is_kind_implied = first.member.is_some()
            || first.action.moves_claims()
            || (matches!(first.action, Action::Bounce | Action::Hook | Action::ResizePod) && first.target.is(POD))
            || (first.action == Action::ResizeClaim && first.target.is(CLAIM));
        let kind = if is_kind_implied { String::new() } else { format!("{}/", first.target.kind) };
        let mut reason = first.reason.clone();
        match first.action {
            _ if first.may_restart.is_empty() => {}
            Action::ResizeClaim => reason.push_str("; its pod restarts only if it can't grow online"),
            Action::ResizePod => reason.push_str("; it restarts only if its node can't resize it"),
            _ => reason.push_str(&format!("; may restart {}", fold_names(&first.may_restart))),
        }
        Self {
            ids: if steps.len() == 1 { first.id.to_string() } else { format!("{}-{}", first.id, last.id) },
            action: first.action,
            targets: format!("{kind}{}{}", fold_names(&names), elsewhere(&first.target, home)),
            reason,
            diff: &first.diff,
        }
    }
}

fn elsewhere(target: &ObjectRef, home: &str) -> String {
    if target.namespace.is_empty() || target.namespace == home {
        String::new()
    } else {
        format!(" in {}", target.namespace)
    }
}

/// `web-2, web-1, web-0` as `web-{2,1,0}`, and a long run of numbers as `web-{99..0}`.
fn fold_names(names: &[String]) -> String {
    let split = |name: &'_ String| {
        name.rsplit_once('-').and_then(|(stem, number)| Some((stem.len(), number.parse::<u32>().ok()?)))
    };
    let stem = |name: &'_ String| split(name).map(|(length, _)| name[..length].to_owned());
    let fold = |run: &[String]| {
        let numbers: Vec<_> = run.iter().filter_map(split).map(|(_, number)| number).collect();
        let is_sequence =
            [1, -1].iter().any(|step| numbers.windows(2).all(|w| i64::from(w[1]) - i64::from(w[0]) == *step));
        match (stem(&run[0]), &numbers[..]) {
            (Some(stem), [first, _, _, _, .., last]) if is_sequence => format!("{stem}-{{{first}..{last}}}"),
            (Some(stem), [_, _, ..]) => {
                let suffixes: Vec<_> = run.iter().map(|name| &name[stem.len() + 1..]).collect();
                format!("{stem}-{{{}}}", suffixes.join(","))
            }
            _ => run[0].clone(),
        }
    };
    names.chunk_by(|a, b| stem(a).is_some() && stem(a) == stem(b)).map(fold).collect::<Vec<_>>().join(", ")
}

/// What to say of the steps that the server has not checked.
fn unverified_note(plan: &Plan) -> Option<String> {
    let ids: Vec<_> = plan.steps.iter().filter(|step| step.unverified).map(|step| step.id).collect();
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let ranges = ids.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(", ");
    (!ids.is_empty())
        .then(|| format!("not checked by the server: {} {ranges}", if ids.len() == 1 { "step" } else { "steps" }))
}
