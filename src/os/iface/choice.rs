//! Applies `FI_TCP_IFACE`, and explains a value that leaves nothing.

use super::selection::Selection;
use super::survey::{Survey, survey};

/// The most addresses that a message lists. A Kubernetes node has thousands.
const MAX_LISTED: usize = 12;

pub struct Choice {
    /// It offers at least one address.
    pub survey: Survey,
    pub is_restricted: bool,
    /// It lists several cards by name, which asks for all of them to be used.
    pub is_list: bool,
}

/// `text` is the variable's value. The error is a message for the user.
pub fn choose(text: Option<&str>) -> Result<Choice, String> {
    let text = text.unwrap_or_default();
    let selection = Selection::parse(text)
        .map_err(|problem| format!("FI_TCP_IFACE={text} offers nothing: {problem}"))?;
    let survey = survey(&selection);
    if !survey.offered.is_empty() {
        return Ok(Choice {
            survey,
            is_restricted: !selection.is_everything(),
            is_list: selection.names().len() > 1,
        });
    }
    let listed = survey.withheld.iter().take(MAX_LISTED).map(|(own, why)| {
        let (name, ip, prefix_len) = (&own.name, own.addr.ip(), own.prefix_len);
        format!("{name} {ip}/{prefix_len} ({why})")
    });
    let mut listed = Vec::from_iter(listed).join(", ");
    if survey.withheld.len() > MAX_LISTED {
        listed += &format!(" and {} more", survey.withheld.len() - MAX_LISTED);
    }
    Err(format!(
        "FI_TCP_IFACE={text} matches no usable address, so nothing is offered; this host has {listed}"
    ))
}
