//! How a StatefulSet's pods know each other.

/// The names of a member.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Address {
    /// Its pod's name.
    pub name: String,
    /// The number at the end of that.
    pub ordinal: u32,
    /// Its name in the cluster's DNS, such as `db-0.db.default.svc`.
    pub host: String,
    /// Its pod's address, if it has one.
    pub ip: Option<String>,
}

pub(crate) const PLACEHOLDERS: [&str; 4] = ["name", "ordinal", "host", "ip"];

impl Address {
    /// Replaces `{name}`, `{ordinal}`, `{host}` and `{ip}`, but not a shell's `${name}`.
    pub fn fill_in(&self, text: &str) -> String {
        let values = [&self.name, &self.ordinal.to_string(), &self.host, &self.ip.clone().unwrap_or_default()];
        let fill = |part: &str| {
            let pairs = PLACEHOLDERS.iter().zip(values);
            pairs.fold(part.to_owned(), |text, (word, value)| text.replace(&format!("{{{word}}}"), value))
        };
        text.split("${").map(fill).collect::<Vec<_>>().join("${")
    }

    /// Whether a name, host or URL that the application gives is this member's.
    pub fn answers_to(&self, text: &str) -> bool {
        let host = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let bare = host.rsplit_once(':').map_or(host, |(bare, _port)| bare).trim_matches(['[', ']']);
        let is_named = match bare.split('.').collect::<Vec<_>>()[..] {
            // A pod of the same name in another namespace is another cluster's.
            [name, _, namespace, "svc", ..] => name == self.name && self.host.split('.').nth(2) == Some(namespace),
            [name, ..] => name == self.name,
            [] => false,
        };
        is_named || [host, bare].map(Some).contains(&self.ip.as_deref())
    }
}
