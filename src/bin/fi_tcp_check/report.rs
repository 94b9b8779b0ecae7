//! The lines on stdout.

use std::fmt::Display;
use std::io::{self, Write};

/// One line of the report. The exit status stands even if nobody reads it.
pub fn show(label: &str, value: impl Display) {
    let _ = writeln!(io::stdout(), "{label:<15} {value}");
}

/// Several lines under one label.
pub fn show_all(label: &str, values: impl IntoIterator<Item = impl Display>) {
    for (index, value) in values.into_iter().enumerate() {
        show(if index == 0 { label } else { "" }, value);
    }
}
