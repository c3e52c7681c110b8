//! Keeps secret values out of everything that is shown.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sha2::Sha256;

use crate::compare::LAST_APPLIED;
use crate::desired::Desired;
use crate::json::{Json, hex};
use crate::manifest::decode_base64;
use crate::observed::Observed;
use crate::record::RECORD_KEY;

pub(crate) const HIDDEN: &str = "(hidden)";
const LONGEST_MESSAGE: usize = 1000;

/// Enough to make each guess at a value slow.
const HASH_ROUNDS: u32 = 20_000;

pub(crate) fn slow_hash(text: &str, salt: &str) -> String {
    hex(&pbkdf2::pbkdf2_hmac_array::<Sha256, 16>(text.as_bytes(), salt.as_bytes(), HASH_ROUNDS))
}

fn is_sensitive(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has_word = |word: &str| name.split(['_', '-', '.']).any(|part| part == word);
    ["password", "passwd", "passphrase", "token", "secret", "key", "credential"].iter().any(|word| name.contains(word))
        || ["pass", "pwd", "pw"].into_iter().any(has_word)
}

/// Calls `visit` on each secret value of an object, with a name for its place that outlasts edits around it.
pub(crate) fn each_secret(object: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    walk(object, "", visit);
}

fn walk(value: &mut Value, place: &str, visit: &mut impl FnMut(&str, &mut Value)) {
    let (is_secret, is_config) = (value["kind"] == "Secret", value["kind"] == "ConfigMap");
    let is_variable = is_sensitive(value["name"].text());
    let entries = match value {
        Value::Object(map) => map,
        Value::Array(items) => {
            for item in items {
                let place = format!("{place}/{}", item["name"].text());
                walk(item, &place, visit);
            }
            return;
        }
        _ => return,
    };
    for (key, child) in entries {
        let inner = format!("{place}/{key}");
        let is_data = matches!(key.as_str(), "data" | "stringData") && (is_secret || is_config);
        match child {
            Value::Object(data) if is_data || key.to_ascii_lowercase().ends_with("env") => {
                // A ConfigMap's keys become variables through envFrom. `db.password` is one, and `keydb.conf` a file.
                let is_hidden = |name: &str| {
                    is_secret
                        || name.rsplit('.').next().is_some_and(is_sensitive)
                        || name.split('.').any(is_password_field)
                };
                for (name, value) in data.iter_mut().filter(|(name, _)| is_hidden(name)) {
                    visit(&format!("{inner}/{name}"), value);
                }
            }
            _ if (key == "value" && is_variable) || is_copy_of_object(place, key, child) => visit(&inner, child),
            Value::String(_) if is_password_field(key) => visit(&inner, child),
            _ => walk(child, &inner, visit),
        }
    }
}

/// Such as a custom resource's `adminPassword`. A field that ends in `secret` or `key` tends to name one instead.
fn is_password_field(name: &str) -> bool {
    let ends_with = |word: &str| {
        name.len().checked_sub(word.len()).is_some_and(|at| name.as_bytes()[at..].eq_ignore_ascii_case(word.as_bytes()))
    };
    ["password", "passphrase", "token", "apikey", "secretkey"].into_iter().any(ends_with)
}

/// kubectl and other tools keep a copy of the whole manifest in an annotation.
fn is_copy_of_object(place: &str, key: &str, value: &Value) -> bool {
    let holds_secret = || {
        let mut found = false;
        each_secret(&mut serde_json::from_str(value.text()).unwrap_or_default(), &mut |_, _| found = true);
        found
    };
    place.ends_with("/annotations") && (key == LAST_APPLIED || holds_secret())
}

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
        let objects = desired.objects.values().chain(live).map(|object| object.json()).chain(&record.recreating);
        let mut needles = BTreeSet::new();
        for object in objects.filter(|object| object["data"][RECORD_KEY].is_null()) {
            each_secret(&mut object.clone(), &mut |_, value| needles.extend(spellings(value.text())));
        }
        // To hide a user name that is also an object's name, which is shown anyway, would only give it away.
        for id in desired.objects.keys() {
            needles.remove(&id.name);
        }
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
