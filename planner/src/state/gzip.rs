//! JSON that would not fit into one object as it is.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

const LARGEST: u64 = 256 << 20;

/// In gzip, and then in base64.
pub fn compressed(json: &Value) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let bytes = encoder.write_all(json.to_string().as_bytes()).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(bytes.unwrap_or_default())
}

/// `None` for anything that [`compressed`] has not made.
pub fn decompressed(text: &str) -> Option<Value> {
    let mut json = Vec::new();
    GzDecoder::new(&*BASE64_STANDARD.decode(text).ok()?).take(LARGEST).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}
