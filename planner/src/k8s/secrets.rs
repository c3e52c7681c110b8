//! Which values of an object are secret.

use base64::alphabet::STANDARD;
use base64::engine::{Engine, GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;
use sha2::Sha256;

use super::apply::ownership::LAST_APPLIED;
use super::json::{Json, hex};

pub(crate) const HIDDEN: &str = "(hidden)";
/// What a hash starts with, where it stands in for a value.
pub(crate) const REDACTED: &str = "redacted:";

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
    walk(object, &mut String::new(), visit);
}

/// Runs `work` with `name` added to the place.
fn under(place: &mut String, name: &str, work: impl FnOnce(&mut String)) {
    let length = place.len();
    place.extend(["/", name]);
    work(place);
    place.truncate(length);
}

fn walk(value: &mut Value, place: &mut String, visit: &mut impl FnMut(&str, &mut Value)) {
    let (is_secret, is_config) = (value["kind"] == "Secret", value["kind"] == "ConfigMap");
    let is_variable = value.get("value").is_some() && is_sensitive(value["name"].text());
    let entries = match value {
        Value::Object(map) => map,
        Value::Array(items) => {
            for item in items {
                let name = item["name"].text().to_owned();
                under(place, &name, |place| walk(item, place, visit));
            }
            return;
        }
        _ => return,
    };
    for (key, child) in entries {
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
                    visit(&format!("{place}/{key}/{name}"), value);
                }
            }
            _ if (key == "value" && is_variable) || is_copy_of_object(place, key, child) => {
                under(place, key, |place| visit(place, child))
            }
            Value::String(_) if is_password_field(key) => under(place, key, |place| visit(place, child)),
            Value::Object(_) | Value::Array(_) => under(place, key, |place| walk(child, place, visit)),
            _ => {}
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

pub(crate) fn redact(value: &Value, salt: &str) -> String {
    format!("{REDACTED}{}", slow_hash(&value.to_string(), salt))
}

/// As lenient as the server: line breaks and stray trailing bits pass.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let engine = GeneralPurpose::new(&STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
    engine.decode(text.replace(['\r', '\n'], "")).ok()
}
