//! The value of `FI_TCP_IFACE`.

use std::net::IpAddr;

use ipnet::IpNet;
use wildmatch::WildMatch;

#[derive(Debug, PartialEq)]
enum Term {
    Name(String),
    Pattern(WildMatch),
    Subnet(IpNet),
}

impl Term {
    fn parse(word: &str) -> Result<Self, String> {
        // NCCL marks exact names so.
        let word = word.trim_start_matches('=');
        if let Ok(subnet) = word.parse().or(word.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Subnet(subnet));
        }
        Ok(match word {
            _ if word.contains('/') => return Err(format!("{word} is no subnet")),
            _ if word.contains(['*', '?']) => Self::Pattern(WildMatch::new(word)),
            "all" => Self::Pattern(WildMatch::new("*")),
            "loopback" => Self::Name("lo".into()),
            _ => Self::Name(word.into()),
        })
    }

    fn matches(&self, name: &str, ip: IpAddr) -> bool {
        match self {
            Self::Name(wanted) => wanted == name,
            Self::Pattern(pattern) => pattern.matches(name),
            Self::Subnet(subnet) => subnet.contains(&ip),
        }
    }
}

/// The addresses that the user wants. The default is all of them.
#[derive(Debug, Default, PartialEq)]
pub struct Selection {
    /// In order of preference. Empty means any.
    wanted: Vec<Term>,
    excluded: Vec<Term>,
}

impl Selection {
    /// Commas or spaces separate the terms, and all that follow a `^` are exclusions.
    pub fn parse(text: &str) -> Result<Self, String> {
        let terms = |text: &str| {
            let words = text.split(|c: char| c == ',' || c == '^' || c.is_whitespace());
            let words = words.filter(|word| !word.is_empty());
            words.map(Term::parse).collect::<Result<Vec<_>, _>>()
        };
        let text = Vec::from_iter(text.split('/').map(str::trim)).join("/");
        let (wanted, excluded) = text.split_once('^').unwrap_or((&text, ""));
        Ok(Self {
            wanted: terms(if wanted.trim() == "all" { "" } else { wanted })?,
            excluded: terms(excluded)?,
        })
    }

    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    /// The names that it lists, if it consists of nothing else.
    pub fn names(&self) -> Vec<&str> {
        let names = self.wanted.iter().map(|term| match term {
            Term::Name(name) if self.excluded.is_empty() => Some(name.as_str()),
            _ => None,
        });
        names.collect::<Option<_>>().unwrap_or_default()
    }

    /// The place of an address in the order of preference, if it is wanted. An alias such as
    /// `eth0:1` is wanted by its own name, but is excluded with its device too.
    pub fn position(&self, name: &str, ip: IpAddr) -> Option<usize> {
        let device = name.split(':').next().unwrap_or(name);
        let excludes = |term: &Term| term.matches(name, ip) || term.matches(device, ip);
        match &self.wanted[..] {
            _ if self.excluded.iter().any(excludes) => None,
            [] => Some(0),
            wanted => wanted.iter().position(|term| term.matches(name, ip)),
        }
    }
}
