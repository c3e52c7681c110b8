//! Cuts a stream of documents into parts that can be read apart, and reads those of a large one side by side.

use std::thread::ScopedJoinHandle;

use serde::de::IgnoredAny;

const LARGE_FILE: usize = 256 << 10;
/// On any machine, so that the same file is cut in the same places.
const THREADS: usize = 4;
/// As a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Each part, in order, with what `read` makes of it.
pub(super) fn read_parts<'a, T: Send>(text: &'a str, read: impl Fn(&str) -> T + Sync) -> Vec<(&'a str, T)> {
    let (values, read) = (json_values(text), |part: &'a str| (part, read(part)));
    if text.len() < LARGE_FILE {
        return values.unwrap_or_else(|| vec![text]).into_iter().map(read).collect();
    }
    side_by_side(&values.unwrap_or_else(|| runs_of_documents(text)), read)
}

/// Cuts a stream of JSON values, which is not YAML, into values that are.
fn json_values(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        parts.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    Some(parts)
}

/// Cuts a large YAML stream where a document starts. A line of `---` can be nothing else.
fn runs_of_documents(text: &str) -> Vec<&str> {
    // A directive stands before its document's `---`.
    if text.contains("\n%") {
        return vec![text];
    }
    let (mut runs, mut start) = (Vec::new(), 0);
    for (line_break, _) in text.match_indices("\n---\n") {
        if line_break - start >= text.len() / THREADS {
            runs.push(&text[start..=line_break]);
            start = line_break + 1;
        }
    }
    runs.push(&text[start..]);
    runs
}

/// Reading YAML would otherwise be a quarter of a large plan's time.
fn side_by_side<'a, T: Send>(parts: &[&'a str], read: impl Fn(&'a str) -> T + Sync) -> Vec<T> {
    let read_all = |share: &[&'a str]| share.iter().copied().map(&read).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let start = |share| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            (share, thread.spawn_scoped(scope, move || read_all(share)))
        };
        let threads: Vec<_> = parts.chunks(parts.len().div_ceil(THREADS).max(1)).map(start).collect();
        let finish = |(share, thread): (_, std::io::Result<ScopedJoinHandle<'_, _>>)| {
            thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| read_all(share))
        };
        threads.into_iter().flat_map(finish).collect()
    })
}
