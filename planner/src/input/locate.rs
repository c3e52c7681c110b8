//! Finds the line of a value in YAML or JSON text.

use std::iter::Peekable;

use serde_saphyr::granit_parser::{Event, Parser};

use crate::k8s::error::Segment;

/// The line of the value at `path`, or of the nearest one above it that the text spells out.
pub(crate) fn line(text: &str, document: usize, path: &[Segment]) -> usize {
    let events = Parser::new_from_str(text).map_while(Result::ok).map(|(event, span)| (event, span.start.line()));
    let mut events = events.peekable();
    let mut documents_before = document;
    while let Some((event, _)) = events.next() {
        let is_empty = |event: &Event<'_>| matches!(event, Event::Scalar { value: text, .. } if ["", "~", "null", "Null", "NULL"].contains(&text.as_ref()));
        if matches!(event, Event::DocumentStart { .. })
            && let Some((_, line)) = events.peek().filter(|(root, _)| !is_empty(root))
        {
            if documents_before == 0 {
                return descend(*line, &mut events, path);
            }
            documents_before -= 1;
        }
    }
    1
}

fn descend<'a>(
    line: usize,
    events: &mut Peekable<impl Iterator<Item = (Event<'a>, usize)>>,
    path: &[Segment],
) -> usize {
    let (Some((segment, rest)), Some((start, _))) = (path.split_first(), events.next()) else { return line };
    let is_map = matches!(start, Event::MappingStart { .. });
    if !is_map && !matches!(start, Event::SequenceStart { .. }) {
        return line;
    }
    for index in 0.. {
        let Some((event, here)) =
            events.peek().filter(|(e, _)| !matches!(e, Event::MappingEnd { .. } | Event::SequenceEnd { .. }))
        else {
            break;
        };
        let here = *here;
        let is_wanted = match segment {
            Segment::Key(key) => is_map && matches!(event, Event::Scalar { value: text, .. } if text == key),
            Segment::Index(wanted) => !is_map && index == *wanted,
        };
        if is_map {
            skip(events);
        }
        if is_wanted {
            return descend(here, events, rest);
        }
        skip(events);
    }
    line
}

fn skip<'a>(events: &mut impl Iterator<Item = (Event<'a>, usize)>) {
    let mut depth = 0;
    for (event, _) in events {
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => depth += 1,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => depth -= 1,
            _ => {}
        }
        if depth <= 0 {
            return;
        }
    }
}
