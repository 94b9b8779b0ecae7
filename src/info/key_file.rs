//! The file that `FI_TCP_AUTH_KEY_FILE` names, which gives an unmodified program a key.
//!
//! This is a stored format: a file must give the same key in every release.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub const MAX_KEY_SIZE: usize = 256;
/// Leaves room for the longest key in any encoding, and ends the read of a file like `/dev/zero`.
const MAX_FILE_SIZE: u64 = 4096;

pub fn read(path: &Path) -> io::Result<Box<[u8]>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_FILE_SIZE);
    file.read_to_end(&mut bytes)?;
    let key = as_text(&bytes).map_or(bytes, String::into_bytes);
    if key.is_empty() || key.len() > MAX_KEY_SIZE || file.limit() == 0 {
        let problem = format!("the key must have 1 to {MAX_KEY_SIZE} bytes");
        return Err(io::Error::other(problem));
    }
    Ok(key.into())
}

/// The text without white space around its lines, and with one `\n` between those that are left.
/// `None` unless the bytes are UTF-8, or UTF-16 with a byte order mark.
fn as_text(bytes: &[u8]) -> Option<String> {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    if had_errors {
        return None;
    }
    // Decoding removes only the first byte order mark.
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let lines: Vec<_> = lines.map(str::trim).filter(|l| !l.is_empty()).collect();
    Some(lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use crate::error::{Errno, Result};
    use crate::info::{AuthKey, Info};
    use crate::settings::Settings;

    fn from_file(name: &str, contents: &[u8], extensions: bool) -> Result<Option<Vec<u8>>> {
        let path = std::env::temp_dir().join(format!("tcp-fi-{name}-{}", std::process::id()));
        std::fs::write(&path, contents).unwrap();
        let settings = Settings {
            auth_key_file: Some(path.clone()),
            extensions,
            ..Settings::default()
        };
        let key = AuthKey::choose(&Info::default(), None, &settings);
        std::fs::remove_file(path).unwrap();
        key.map(|key| key.map(|key| key.to_vec()))
    }

    #[test]
    fn text_is_the_same_key_however_it_was_saved() {
        let saved: [&[u8]; 6] = [
            b"a b",
            b"a b\n",
            b"\r\n a b \r\n\r\n",
            b"\xef\xbb\xbfa b\r\n",
            b"\xff\xfea\0 \0b\0\r\0\n\0",
            b"\xfe\xff\0a\0 \0b",
        ];
        for contents in saved {
            assert_eq!(from_file("text", contents, true), Ok(Some(b"a b".into())));
        }
        let binary = b"\n\x80\x81 ";
        assert_eq!(from_file("text", binary, true), Ok(Some(binary.into())));
    }

    #[test]
    fn every_file_keeps_the_key_that_it_has_always_given() {
        let key_of = |contents| from_file("stored", contents, true).unwrap().unwrap();
        let text: [(&[u8], &str); 9] = [
            (b"a \r b\r\n\n\tc\x0b", "a\nb\nc"),
            // Only marks at the very start are dropped, however many.
            (b"\xef\xbb\xbf\xef\xbb\xbfa", "a"),
            (b"\xff\xfe\xff\xfea\0", "a"),
            (b" \xef\xbb\xbfa\xef\xbb\xbf", "\u{feff}a\u{feff}"),
            // White space is Unicode's.
            (b"\xc2\xa0a\xe3\x80\x80", "a"),
            // A replacement character in the file is no decoding error.
            (b"\xef\xbf\xbd\n", "\u{fffd}"),
            (b"\xfe\xff\xd8\x3d\xdd\x11", "\u{1f511}"),
            // UTF-16 without a mark is read as UTF-8, and UTF-32LE as UTF-16.
            (b"a\0\n\0", "a\0\n\0"),
            (b"\xff\xfe\0\0a\0\0\0", "\0a\0"),
        ];
        for (contents, key) in text {
            assert_eq!(key_of(contents), key.as_bytes(), "{contents:x?}");
        }
        let binary: [&[u8]; 8] = [
            b"caf\xe9\n",
            b"\xef\xbb\xbfa\xff\n",
            b"\xef\xbb",
            b"a\xed\xa0\x80 ",
            b"\xff\xfea\0\n",
            b"\xff\xfea\0\x3d\xd8",
            b"\xfe\xff\xdd\x11\0a",
            b"\0\0\xfe\xff\0\0\0a",
        ];
        for contents in binary {
            assert_eq!(key_of(contents), contents);
        }
    }

    #[test]
    fn a_useless_file_never_turns_authentication_off() {
        for contents in [&b""[..], b" \n", &[b'k'; 257]] {
            assert_eq!(from_file("useless", contents, true), Err(Errno::ACCES));
        }
        assert_eq!(from_file("useless", b"key", false), Err(Errno::ACCES));
    }
}
