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

/// What was typed, however an editor saved it. `None` if the bytes are not text.
fn as_text(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else {
            return None;
        };
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.into(),
    };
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
    fn a_useless_file_never_turns_authentication_off() {
        for contents in [&b""[..], b" \n", &[b'k'; 257]] {
            assert_eq!(from_file("useless", contents, true), Err(Errno::ACCES));
        }
        assert_eq!(from_file("useless", b"key", false), Err(Errno::ACCES));
    }
}
