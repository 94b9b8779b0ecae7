//! Passes `tracing` events to `fi_log`, so that `FI_LOG_LEVEL` and `FI_LOG_SUBSYS` apply.
//!
//! An `error!` is a condition that needs a person, so it also goes to stderr. Two of its fields
//! are not printed:
//!
//! | Field | Effect |
//! |---|---|
//! | `cause` | Stderr gets one line for each value. Without it, the call site is the cause |
//! | `requested = true` | The user has asked for it: stderr gets it every time, and the log never |

use std::ffi::c_int;
use std::fmt::{self, Write};

use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};

use super::string::c_string;
use super::{alert, host, registration};
use crate::os::process::cancel;
use crate::os::stderr;
use crate::sys::*;

/// Has no state, since a global subscriber is never freed.
struct Bridge;

pub(super) fn install() {
    // This fails only if it has been done before.
    let _ = tracing::subscriber::set_global_default(Bridge);
}

fn level(metadata: &Metadata<'_>) -> u32 {
    match *metadata.level() {
        Level::ERROR | Level::WARN => FI_LOG_WARN,
        Level::INFO => FI_LOG_INFO,
        Level::DEBUG => FI_LOG_DEBUG,
        _ => FI_LOG_TRACE,
    }
}

/// The subsystem of the innermost module that belongs to one.
fn subsystem(metadata: &Metadata<'_>) -> u32 {
    let of_module = |module| match module {
        "domain" => Some(FI_LOG_DOMAIN),
        "av" => Some(FI_LOG_AV),
        "cq" => Some(FI_LOG_CQ),
        "eq" | "event" => Some(FI_LOG_EQ),
        "mr" => Some(FI_LOG_MR),
        "cntr" | "counter" => Some(FI_LOG_CNTR),
        // The protocol does not log. This module writes its diagnostics.
        "endpoints" => Some(FI_LOG_EP_DATA),
        "engine" | "progress" | "object" => Some(FI_LOG_EP_CTRL),
        _ => None,
    };
    let mut modules = metadata.target().rsplit("::");
    modules.find_map(of_module).unwrap_or(FI_LOG_FABRIC)
}

fn is_logged(metadata: &Metadata<'_>) -> bool {
    // SAFETY: the provider is a static, and the host has not cleaned it up.
    let ask = |provider| unsafe {
        (host::get().fi_log_enabled)(provider, level(metadata), subsystem(metadata)) != 0
    };
    registration::provider().is_some_and(|provider| cancel::put_off(|| ask(provider)))
}

fn log(metadata: &Metadata<'_>, text: &str) {
    let text = c_string(&text.replace('\n', " "));
    let module = c_string(metadata.target().rsplit("::").next().unwrap_or_default());
    let Some(provider) = registration::provider() else {
        return;
    };
    // SAFETY: as in `is_logged`; the format takes the one C string that follows it.
    cancel::put_off(|| unsafe {
        (host::get().fi_log)(
            provider,
            level(metadata),
            subsystem(metadata),
            module.as_ptr(),
            metadata.line().unwrap_or(0) as c_int,
            c"%s\n".as_ptr(),
            text.as_ptr(),
        );
    });
}

#[derive(Default)]
struct Fields {
    text: String,
    cause: Option<String>,
    requested: bool,
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => _ = write!(self.text, "{value:?}"),
            "cause" => self.cause = Some(format!("{value:?}")),
            "requested" => self.requested = format!("{value:?}") == "true",
            name => _ = write!(self.text, " {name}={value:?}"),
        }
    }
}

impl Subscriber for Bridge {
    /// An application can import its own logger at any time, so no answer is cached.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && (*metadata.level() == Level::ERROR || is_logged(metadata))
    }

    fn event(&self, event: &Event<'_>) {
        let (metadata, mut fields) = (event.metadata(), Fields::default());
        event.record(&mut fields);
        if *metadata.level() != Level::ERROR {
            return log(metadata, &fields.text);
        }
        if fields.requested {
            return stderr::print(&fields.text);
        }
        let cause = fields.cause.as_deref().unwrap_or(metadata.name());
        alert::raise(cause, &fields.text);
        if is_logged(metadata) {
            log(metadata, &fields.text);
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
