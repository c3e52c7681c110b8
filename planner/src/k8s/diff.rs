//! Unified diffs of objects, which show what a reviewer wrote and nothing that the server added.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use serde_json::Value;
use similar::{Algorithm, ChangeTag, capture_diff_slices, group_diff_ops};

use super::apply::defaults::{Place, without_defaults};
use super::apply::ownership::LAST_APPLIED;
use super::json::Json;
use super::secrets::{HIDDEN, each_secret};
use crate::planted::Bug;

const CONTEXT_LINES: usize = 1;

/// Each hunk's header is the path to its first line. `before` is null for a new object.
pub(crate) fn unified(mut before: Value, mut after: Value) -> String {
    if !Bug::ShowsSecrets.is_planted() {
        mask(&mut before, &mut after);
    }
    let [old, new] = [before, after].map(|object| lines(&readable(object)));
    // The same text in another place is another line, or a hunk could pair two containers' fields.
    let operations = capture_diff_slices(Algorithm::Patience, &old, &new);
    let mut diff = String::new();
    for hunk in group_diff_ops(operations, CONTEXT_LINES) {
        let changes: Vec<_> = hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)).collect();
        let first = changes.iter().find(|change| change.tag() != ChangeTag::Equal);
        if let Some(path) = first.map(|change| change.value().path).filter(|path| !path.is_empty()) {
            let _ = writeln!(diff, "@@ {path} @@");
        } else if !old.is_empty() {
            diff.push_str("@@ . @@\n");
        }
        for change in changes {
            let _ = writeln!(diff, "{}{}", change.tag(), change.value().text);
        }
    }
    diff
}

/// Hides both sides' secret values, but not whether they differ.
fn mask(before: &mut Value, after: &mut Value) {
    let mut old = BTreeMap::new();
    each_secret(before, &mut |place, value| {
        drop(old.insert(place.to_owned(), std::mem::replace(value, HIDDEN.into())))
    });
    each_secret(after, &mut |place, value| {
        *value = if old.get(place).is_some_and(|old| old != value) { "(hidden, changed)" } else { HIDDEN }.into();
    });
}

fn readable(mut object: Value) -> Value {
    for key in [LAST_APPLIED, "deployment.kubernetes.io/revision"] {
        object.remove(&["metadata", "annotations", key]);
    }
    ["name", "namespace"].iter().for_each(|key| drop(object.remove(&["metadata", key])));
    let mut object = without_defaults(&object, Place::root(&object));
    ["apiVersion", "kind"].iter().for_each(|key| drop(object.remove(&[key])));
    // Otherwise a field that goes back to its default would read as `-spec:` and `+spec: {}`.
    for key in ["metadata", "spec"] {
        if object[key].as_object().is_some_and(|fields| fields.is_empty()) {
            object.remove(&[key]);
        }
    }
    object
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Line {
    path: Rc<str>,
    text: String,
}

/// The object as YAML, with multi-line text laid out by line.
fn lines(object: &Value) -> Vec<Line> {
    let mut lines = Vec::new();
    map_lines(object, &"".into(), "", "", &mut lines);
    lines
}

/// `first` leads the first line, and `indent` the others. They differ in a list's item.
fn map_lines(map: &Value, path: &Rc<str>, first: &str, indent: &str, lines: &mut Vec<Line>) {
    let mut entries: Vec<_> = map.entries().collect();
    entries.sort_by_key(|(key, _)| (*key != "name", *key));
    for (index, (key, value)) in entries.into_iter().enumerate() {
        let lead = format!("{}{}:", if index == 0 { first } else { indent }, scalar(&key.as_str().into()));
        let inner = || Rc::from(if path.is_empty() { key.clone() } else { format!("{path}.{key}") });
        value_lines(value, lead, (path, &inner), indent, lines);
    }
}

fn value_lines(
    value: &Value,
    lead: String,
    (path, inner): (&Rc<str>, &dyn Fn() -> Rc<str>),
    indent: &str,
    lines: &mut Vec<Line>,
) {
    let deeper = format!("{indent}  ");
    let mut push = |text: String| lines.push(Line { path: path.clone(), text });
    match value {
        Value::Object(map) if !map.is_empty() => {
            push(lead);
            map_lines(value, &inner(), &deeper, &deeper, lines);
        }
        Value::Array(items) if !items.is_empty() => {
            push(lead);
            let list = inner();
            for item in items {
                let name = item["name"].as_str().or(item["metadata"]["name"].as_str());
                let path = name.map_or_else(|| list.clone(), |name| format!("{list}[{name}]").into());
                match item.entries().next() {
                    Some(_) => map_lines(item, &path, &format!("{indent}- "), &deeper, lines),
                    None => value_lines(item, format!("{indent}-"), (&path, &|| path.clone()), &deeper, lines),
                }
            }
        }
        Value::String(text) if text.trim_end_matches('\n').contains('\n') => {
            let body = text.strip_suffix('\n');
            push(format!("{lead} |{}", if body.is_some() { "" } else { "-" }));
            let path = inner();
            let line = |line: &str| Line { path: path.clone(), text: format!("{deeper}{line}") };
            lines.extend(body.unwrap_or(text).split('\n').map(line));
        }
        _ => push(format!("{lead} {}", scalar(value))),
    }
}

/// Text is quoted wherever it could be read as something else.
fn scalar(value: &Value) -> String {
    let text = value.text();
    let is_word = ["true", "false", "null", "yes", "no", "on", "off"].contains(&&*text.to_ascii_lowercase());
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || "/(._$".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(char::is_control)
        && !text.contains(": ")
        && !text.contains(" #")
        && text.parse::<f64>().is_err();
    if is_plain && !is_word { text.into() } else { value.to_string() }
}
