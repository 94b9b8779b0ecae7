//! Numbers, sizes and times as people type them.

use std::time::Duration;

/// Decimal, hexadecimal or octal, as libfabric reads numbers.
pub fn number(text: &str) -> Option<usize> {
    match text.trim().as_bytes() {
        [b'0', b'x' | b'X', ..] => usize::from_str_radix(&text.trim()[2..], 16).ok(),
        [b'0', ..] => usize::from_str_radix(text.trim(), 8).ok(),
        _ => text.trim().parse().ok(),
    }
}

/// A number, or one with a unit. `K`, `KB` and `KiB` are all 1024.
pub fn size(text: &str) -> Option<usize> {
    number(text).or_else(|| {
        let binary = parse_size::Config::new().with_binary();
        binary.parse_size(with_unit(text)?).ok()?.try_into().ok()
    })
}

/// A time with a unit, or a number of milliseconds.
pub fn milliseconds(text: &str) -> Option<Duration> {
    let plain = number(text).map(|ms| Duration::from_millis(ms as u64));
    plain.or_else(|| time(text))
}

/// A time with a unit, or a number of seconds, which may have a fraction.
pub fn seconds(text: &str) -> Option<Duration> {
    let whole = number(text).map(|seconds| seconds as f64);
    match whole.or_else(|| text.trim().parse().ok()) {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        None => time(text),
    }
}

fn time(text: &str) -> Option<Duration> {
    // In lower case, `2M` is minutes and not months.
    humantime::parse_duration(&with_unit(text)?.to_lowercase()).ok()
}

/// Keeps what is no valid plain number, such as `08` or `1.5`, from getting a meaning.
fn with_unit(text: &str) -> Option<&str> {
    let text = text.trim();
    (text.ends_with(char::is_alphabetic) && text.contains(char::is_numeric)).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        for (text, bytes) in [
            ("64k", 64 << 10),
            ("256M", 256 << 20),
            ("256 mb", 256 << 20),
            ("1GiB", 1 << 30),
            ("1.5G", 3 << 29),
            ("100 B", 100),
            ("0x1B", 27),
            ("010", 8),
        ] {
            assert_eq!(size(text), Some(bytes), "{text}");
        }
        for bad in [
            "",
            "M",
            "B",
            "08",
            "1.5",
            "1e3",
            "-1k",
            "0x1k",
            "1,5G",
            "5s",
            "99999999999T",
        ] {
            assert_eq!(size(bad), None, "{bad}");
        }
    }

    #[test]
    fn only_plain_times_depend_on_the_variable() {
        for (text, ms) in [
            ("30s", 30_000),
            ("500 MS", 500),
            ("2min", 120_000),
            ("2M", 120_000),
            ("1.5 s", 1500),
            ("1h 30min", 5_400_000),
            ("0s", 0),
        ] {
            let time = Some(Duration::from_millis(ms));
            assert_eq!((milliseconds(text), seconds(text)), (time, time), "{text}");
        }
        assert_eq!(milliseconds("0x10"), Some(Duration::from_millis(16)));
        assert_eq!(seconds("0x10"), Some(Duration::from_secs(16)));
        assert_eq!(seconds("0.25"), Some(Duration::from_millis(250)));
        assert_eq!(milliseconds("0.25"), None);
        for bad in ["", "s", "-1", "-1s", "inf", "nan", "5k", "1e99"] {
            assert_eq!((milliseconds(bad), seconds(bad)), (None, None), "{bad}");
        }
    }
}
