//! `explain`: one section of the troubleshooting page.

use crate::failure::Failure;
use crate::terminal;

const PAGE: &str = include_str!("troubleshooting.md");

/// Each section's codes, which its heading lists, and its text.
fn sections() -> impl Iterator<Item = (Vec<&'static str>, &'static str)> {
    PAGE.split("\n### ").skip(1).filter_map(|section| {
        let (heading, text) = section.split_once('\n')?;
        Some((heading.split(", ").collect(), text.split("\n## ").next()?.trim()))
    })
}

pub fn print(code: Option<&str>) -> Result<(), Failure> {
    let mut codes: Vec<_> = sections().flat_map(|(codes, _)| codes).collect();
    codes.sort_unstable();
    codes.dedup();
    let Some(code) = code else { return terminal::print(&(codes.join("\n") + "\n")) };
    // It is often pasted with its brackets.
    let code = code.trim().trim_matches(['[', ']']).to_lowercase();
    let texts: Vec<_> = sections().filter(|(codes, _)| codes.contains(&&*code)).map(|(_, text)| text).collect();
    if texts.is_empty() {
        codes.retain(|known| code.split(['-', ' ']).any(|word| word.len() > 2 && known.contains(word)));
        let hint =
            if codes.is_empty() { "`stsplan explain` lists them".into() } else { format!("try {}", codes.join(", ")) };
        return Err(Failure::error(format!("there is no code {code:?}; {hint}")));
    }
    terminal::print(&format!("{code}\n\n{}\n", texts.join("\n\n")))
}
