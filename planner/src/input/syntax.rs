//! From bytes to JSON values, each with a way back to its place in the file.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Budget, NonFiniteFloatPolicy, Options};

use super::{locate, stream};
use crate::k8s::error::{Flaw, InputError, Path, Segment};
use crate::k8s::json::Json;
use crate::k8s::object::ObjectRef;

const MAX_DEPTH: usize = 100;
const MAX_ALIASED_NODES: usize = 1_000_000;

/// Where a value came from. Its line is worked out only if an error needs it.
#[derive(Clone)]
pub(crate) struct Origin {
    file: Arc<str>,
    text: Arc<str>,
    /// How many lines of the file come before `text`.
    lines_before: usize,
    /// Counts only the documents that hold something.
    document: usize,
    path: Path,
}

impl Origin {
    pub fn named(file: &str) -> Self {
        Self { file: file.into(), text: "".into(), lines_before: 0, document: 0, path: Path::default() }
    }

    pub fn within(&self, keys: &[&str]) -> Self {
        let mut inner = self.clone();
        inner.path.0.extend(Path::of(keys).0);
        inner
    }

    pub fn item(&self, index: usize) -> Self {
        let mut inner = self.clone();
        inner.path.0.push(Segment::Index(index));
        inner
    }

    pub fn error(&self, id: Option<&ObjectRef>, flaw: &Flaw) -> InputError {
        let mut place = self.clone();
        place.path.0.extend(flaw.path.0.iter().cloned());
        InputError::of(id, flaw).in_file(&self.file, place.line())
    }

    fn line(&self) -> Option<usize> {
        (!self.text.is_empty()).then(|| self.lines_before + locate::line(&self.text, self.document, &self.path.0))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line() {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => self.file.fmt(f),
        }
    }
}

/// Leaves out the text, which may hold secret values.
impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(f)
    }
}

/// The documents of a YAML stream or a JSON stream, but for empty ones.
pub(crate) fn documents<T: DeserializeOwned + Into<Value>>(
    name: &str,
    bytes: &[u8],
    max_bytes: usize,
) -> Result<Vec<(Value, Origin)>, InputError> {
    if bytes.len() > max_bytes {
        return Err(InputError::new(format!("larger than the limit of {} MiB", max_bytes >> 20)).in_file(name, None));
    }
    let text = decode(bytes).map_err(|cause| InputError::new(cause).in_file(name, None))?;
    if let Some((line, cause)) = helm_chatter(&text) {
        return Err(InputError::new(cause).in_file(name, Some(line)));
    }
    let origin = Origin::named(name);
    let mut documents = Vec::new();
    let mut lines_before = 0;
    let read = |part: &str| {
        parse::<T>(part, max_bytes).map(|values| Vec::<Value>::from_iter(values.into_iter().map(Into::into)))
    };
    for (part, result) in stream::read_parts(&text, read) {
        let origin = Origin { text: part.into(), lines_before, ..origin.clone() };
        let values = result
            .map_err(|(line, cause)| InputError::new(cause).in_file(name, line.map(|line| lines_before + line)))?;
        let values = values.into_iter().filter(|value| !value.is_null()).enumerate();
        documents.extend(values.map(|(document, value)| (value, Origin { document, ..origin.clone() })));
        lines_before += part.matches('\n').count();
    }
    Ok(documents)
}

/// The first line that helm has printed for people, and what to do about it. No manifest has a line that starts so.
fn helm_chatter(text: &str) -> Option<(usize, &'static str)> {
    const PULL: &str = "this is helm's report of pulling the chart, and no manifest; \
                        `helm pull` the chart first and render that file, or pipe through `sed -n '/^---/,$p'`";
    const REPORT: &str = "this is helm's report on a release, with its NOTES, and no manifest; \
                          use `helm template` or `helm get manifest`";
    let starts = [("Pulled: ", PULL), ("Digest: sha256:", PULL), ("LAST DEPLOYED: ", REPORT), ("NOTES:", REPORT)];
    (1..)
        .zip(text.lines())
        .find_map(|(number, line)| Some((number, starts.iter().find(|it| line.starts_with(it.0))?.1)))
}

/// The objects in a document: itself, or the items of a List.
pub(crate) fn flatten(mut value: Value, origin: Origin) -> Vec<(Value, Origin)> {
    let item_kind = value["kind"].text().strip_suffix("List").map(String::from);
    let Some(item_kind) = item_kind.filter(|kind| kind.is_empty() || value["items"].is_array()) else {
        return vec![(value, origin)];
    };
    let items = match value.remove(&["items"]) {
        Some(Value::Array(items)) => items,
        None | Some(Value::Null) => Vec::new(),
        Some(other) => vec![other],
    };
    let origin = origin.within(&["items"]);
    let unpack = |(index, mut item): (usize, Value)| {
        // The items of a typed list, such as a PodList, don't repeat their kind.
        if item.is_object() && item["kind"].is_null() && !item_kind.is_empty() {
            item.put(&["kind"], &*item_kind);
            item.put(&["apiVersion"], value["apiVersion"].clone());
        }
        flatten(item, origin.item(index))
    };
    items.into_iter().enumerate().flat_map(unpack).collect()
}

/// UTF-8 or UTF-16, which is what PowerShell's `>` writes.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        match text {
            Ok(text) if rest.is_empty() => Ok(text),
            _ => Err("not valid UTF-16; save the file as UTF-8".to_string()),
        }
    };
    let text: Cow<'_, str> = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(u16::from_le_bytes)?.into(),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(u16::from_be_bytes)?.into(),
        _ => str::from_utf8(bytes)
            .map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
                format!("line {line} is not valid UTF-8; save the file as UTF-8")
            })?
            .into(),
    };
    // A large file is spared its copies.
    if !text.contains(['\r', '\u{feff}']) {
        return Ok(text);
    }
    // Files that were joined with `cat` keep their byte order marks at the starts of lines.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace("\n\u{feff}", "\n").into())
}

fn parse<T: DeserializeOwned>(text: &str, max_bytes: usize) -> Result<Vec<T>, (Option<usize>, String)> {
    let mut budget = Budget::default();
    // The size limit bounds these. Only aliases can make a small file large.
    (budget.max_events, budget.max_nodes, budget.max_documents) = (usize::MAX, usize::MAX, usize::MAX);
    (budget.max_aliases, budget.max_anchors, budget.max_merge_keys) = (usize::MAX, usize::MAX, usize::MAX);
    budget.max_total_scalar_bytes = max_bytes;
    budget.max_depth = MAX_DEPTH;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_NODES;
    options.legacy_octal_numbers = true;
    options.allow_numeric_underscores = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    // A snippet could show a secret value.
    options.with_snippet = false;
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line() as usize);
        let is_template =
            line.and_then(|line| text.lines().nth(line.checked_sub(1)?)).is_some_and(|line| line.contains("{{"));
        (line, explain(&error, max_bytes) + if is_template { "; if this is a template, render it first" } else { "" })
    })
}

fn explain(error: &serde_saphyr::Error, max_bytes: usize) -> String {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let too_deep = format!("nested deeper than the limit of {MAX_DEPTH} levels");
    match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => too_deep,
        Some(_) => format!("aliases expand past the limit of {MAX_ALIASED_NODES} nodes or {} MiB", max_bytes >> 20),
        // The scanner looks ahead, and so can reach a limit of its own first.
        None if message.starts_with("recursion limit") => too_deep,
        None => message,
    }
}
