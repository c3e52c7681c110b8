//! Keeps secret values out of messages that come from elsewhere.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::observed::Observed;
use super::record::RECORD_KEY;
use crate::input::desired::Desired;
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::secrets::{HIDDEN, decode_base64, each_secret};

const LONGEST_MESSAGE: usize = 1000;

/// Takes known secret values out of text that came from elsewhere, such as a server's error message.
#[derive(Clone, Default)]
pub struct Scrubber {
    /// Longest first, so that no part of a long value is left behind by a short one within it.
    needles: Vec<String>,
}

impl Scrubber {
    /// Knows the secret values of the manifests, and of the live objects that they name or replace.
    pub fn new(desired: &Desired, observed: &Observed) -> Self {
        let record = desired.record(observed).ok().flatten().unwrap_or_default();
        let live = desired.objects.keys().chain(&record.inventory).filter_map(|id| observed.get(id));
        let objects = desired
            .objects
            .values()
            .chain(live)
            .map(|object| object.body())
            .chain(record.procedures.recreate.iter().map(|recreate| &recreate.old));
        let mut needles = BTreeSet::new();
        for object in objects.filter(|object| object["data"][RECORD_KEY].is_null()) {
            each_secret(&mut object.clone(), &mut |_, value| needles.extend(spellings(value.text())));
        }
        // To hide a user name that is also an object's name, which is shown anyway, would only give it away.
        for id in desired.objects.keys() {
            needles.remove(&id.name);
        }
        Self::of(needles)
    }

    /// With the secret values of these objects too.
    pub(crate) fn knowing<'a>(self, objects: impl Iterator<Item = &'a Object>) -> Self {
        let mut needles = BTreeSet::from_iter(self.needles);
        for object in objects {
            each_secret(&mut object.body().clone(), &mut |_, value| needles.extend(spellings(value.text())));
        }
        Self::of(needles)
    }

    fn of(needles: BTreeSet<String>) -> Self {
        let mut needles = Vec::from_iter(needles);
        needles.sort_by_key(|needle| std::cmp::Reverse(needle.len()));
        Self { needles }
    }

    /// The text with each known value replaced, and cut short if a server has quoted a whole object in it.
    pub fn scrub(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for needle in &self.needles {
            if text.contains(needle) {
                text = text.replace(needle, HIDDEN);
            }
        }
        if text.len() > LONGEST_MESSAGE {
            let half = LONGEST_MESSAGE / 2;
            text.replace_range(text.floor_char_boundary(half)..text.floor_char_boundary(text.len() - half), " [...] ");
        }
        text
    }
}

impl std::fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scrubber").finish_non_exhaustive()
    }
}

/// The ways in which a server may quote a value: decoded or encoded, escaped, or a line at a time.
fn spellings(value: &str) -> Vec<String> {
    let decoded = decode_base64(value).and_then(|bytes| String::from_utf8(bytes).ok());
    let mut forms = vec![BASE64_STANDARD.encode(value)];
    for plain in [Some(value), decoded.as_deref()].into_iter().flatten() {
        let quoted = Value::from(plain).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let html_safe = escaped.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
        forms.extend([plain.into(), escaped.into(), html_safe]);
        forms.extend(plain.lines().map(str::trim).filter(|line| line.len() >= 8).map(String::from));
    }
    // A short value is also an ordinary word, so it counts only where it stands in quotes.
    let is_word = |form: &str| form.len() < 4 || ["true", "false"].contains(&form);
    let forms = forms.into_iter().filter(|form| !form.is_empty());
    forms.map(|form| if is_word(&form) { format!("\"{form}\"") } else { form }).collect()
}
