//! Decides which conditions that need a person reach stderr.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::params;
use crate::lock::lock;
use crate::os::process::ProcessLocal;
use crate::os::stderr;

static PRINTED: ProcessLocal<Mutex<BTreeSet<String>>> = ProcessLocal::new();

/// Prints `message`, unless this process has printed one for `cause` or is to be quiet.
pub(super) fn raise(cause: &str, message: &str) {
    if !params::settings().quiet && lock(PRINTED.get()).insert(cause.into()) {
        stderr::print(message);
    }
}
