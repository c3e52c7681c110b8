//! A plan for a pull request.

use super::{printable, unverified_note};
use crate::plan::Plan;

impl Plan {
    /// The plan as GitHub-flavoured Markdown.
    pub fn to_markdown(&self) -> String {
        let mut blocks = vec![format!("### {}", escape(&self.headline()))];
        let refusals = self.refusals.iter().map(|refusal| {
            let field = if refusal.field.is_empty() { String::new() } else { format!(", {}", refusal.field) };
            let text =
                format!("{}{field}: {}. Remedy: {}.", self.name_of(&refusal.target), refusal.message, refusal.remedy);
            ("Refused", text)
        });
        let notices =
            [("Waiting on", &self.waiting_on), ("Warning", &self.warnings)].into_iter().flat_map(|(label, all)| {
                all.iter().map(move |notice| {
                    let next = if notice.next.is_empty() { String::new() } else { format!(". Next: {}", notice.next) };
                    (label, format!("{}: {}{next}", self.name_of(&notice.target), notice.text()))
                })
            });
        let notes = refusals.chain(notices).map(|(label, text)| format!("- **{label}:** {}", escape(&text)));
        blocks.push(notes.collect::<Vec<_>>().join("\n"));

        let rows = self.rows();
        if !rows.is_empty() {
            let lines = rows.iter().map(|row| {
                format!("| {} | {} | {} | {} |", row.ids, row.action, escape(&row.targets), escape(&row.reason))
            });
            blocks.push(format!(
                "| Step | Action | Target | Reason |\n|---|---|---|---|\n{}",
                lines.collect::<Vec<_>>().join("\n")
            ));
        }
        for row in rows.iter().filter(|row| !row.diff.is_empty()) {
            let diff = row.diff.split_terminator('\n').map(printable).collect::<Vec<_>>().join("\n");
            // A fence is closed only by one at least as long.
            let longest = diff.split(|c| c != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(longest.max(2) + 1);
            blocks.push(format!(
                "**{}. {} {}**\n\n{fence}diff\n{diff}\n{fence}",
                row.ids,
                row.action,
                escape(&row.targets)
            ));
        }
        blocks.extend(unverified_note(self).map(|note| format!("_{note}_")));
        blocks.retain(|block| !block.is_empty());
        blocks.join("\n\n") + "\n"
    }
}

/// Text that makes no markup, link, mention or table cell.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '!' | '$' => escaped.extend(['\\', c]),
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            // GitHub finds mentions and references after it has undone escapes.
            '@' | '#' => escaped.extend([c, '\u{200b}']),
            _ => escaped.push(c),
        }
    }
    escaped.replace("://", ":\u{200b}//").replace("www.", "www\u{200b}.")
}
