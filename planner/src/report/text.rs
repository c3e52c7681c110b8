//! A plan for the terminal.

use super::{printable, unverified_note};
use crate::plan::Plan;
use crate::plan::step::Action;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";
/// Longer lists of targets run on, so that they don't push every row's reason to the right.
const WIDEST_COLUMN: usize = 48;

impl Plan {
    /// The plan as text, with a unified diff under each write.
    pub fn to_text(&self, colour: bool) -> String {
        let paint = |code: &str, text: &str| match printable(text) {
            text if colour && !code.is_empty() => format!("\x1b[{code}m{text}\x1b[0m"),
            text => text.into_owned(),
        };
        let mut lines = vec![paint(BOLD, &self.headline())];
        let rows = self.rows();
        let ids = rows.iter().map(|row| row.ids.len()).max().unwrap_or(0);
        let actions = rows.iter().map(|row| row.action.to_string().len()).max().unwrap_or(0);
        let targets =
            rows.iter().map(|row| row.targets.len()).filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0);
        for row in &rows {
            let tone = match row.action {
                Action::Create | Action::ScaleUp => GREEN,
                Action::Delete | Action::ScaleDown => RED,
                Action::Bounce | Action::Recreate | Action::SwitchClaims | Action::ReplaceClaims => YELLOW,
                Action::Update | Action::ResizeClaim | Action::Hook | Action::CopyClaims | Action::ResizePod => CYAN,
            };
            let action = paint(tone, &format!("{:actions$}", row.action));
            lines.push(format!(
                "  {:ids$}  {action}  {:targets$}  {}",
                row.ids,
                printable(&row.targets),
                printable(&row.reason)
            ));
            for line in row.diff.split_terminator('\n') {
                let tone = match line.chars().next() {
                    Some('+') => GREEN,
                    Some('-') => RED,
                    Some('@') => DIM,
                    _ => "",
                };
                lines.push(format!("  {:ids$}    {}", "", paint(tone, line)));
            }
        }
        for refusal in &self.refusals {
            let field = if refusal.field.is_empty() { String::new() } else { format!(" {}:", refusal.field) };
            let text = format!("{}:{field} {} [{}]", self.name_of(&refusal.target), refusal.message, refusal.code);
            lines.push(format!("{} {}", paint(RED, "refused:"), printable(&text)));
            lines.push(format!("  remedy: {}", printable(&refusal.remedy)));
        }
        for (label, tone, notices) in [("waiting on:", CYAN, &self.waiting_on), ("warning:", YELLOW, &self.warnings)] {
            for notice in notices {
                let text = format!("{}: {}", self.name_of(&notice.target), notice.text());
                lines.push(format!("{} {}", paint(tone, label), printable(&text)));
                lines.extend(notice.more_lines().map(|line| paint(DIM, &line)));
            }
        }
        lines.extend(unverified_note(self).map(|note| paint(DIM, &note)));
        lines.join("\n") + "\n"
    }
}
