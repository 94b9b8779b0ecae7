//! Operation tables, whose slots run under the panic guard.

use std::ffi::c_int;

/// Defines an operation table. Each slot runs its body under the panic guard.
///
/// The bodies may use their arguments as the call's man page describes them: that is the one reason
/// for the `unsafe` block around each.
///
/// A slot may have one attribute, which says where `pthread_cancel` takes effect:
/// - `#[cancellable]`: on entry. That suits calls which a program may repeat for ever.
/// - `#[hot]`: on a sample of entries, since the check takes time, and before `FI_EAGAIN`.
/// - `#[blocking]`: while it sleeps. The body returns a call for `guard::block`.
macro_rules! operations {
    ($name:ident: $table:ident {
        $($(#[$kind:ident ])? fn $slot:ident($($arg:tt: $type:ty),* $(,)?) -> $result:ty $body:block)*
        $(let $field:ident = $value:expr;)*
    }) => {
        pub static $name: $table = $table {
            size: size_of::<$table>(),
            $($slot: {
                #[allow(unused_unsafe)]
                unsafe extern "C-unwind" fn guarded($($arg: $type),*) -> $result {
                    $crate::abi::operations::operations!(@run $($kind )? [$($arg)*] $body)
                }
                // SAFETY: both pass arguments alike, and only the application calls it.
                unsafe {
                    std::mem::transmute::<
                        unsafe extern "C-unwind" fn($($type),*) -> $result,
                        unsafe extern "C" fn($($type),*) -> $result,
                    >(guarded)
                }
            },)*
            $($field: $value,)*
        };
    };
    (@run $args:tt $body:block) => {
        $crate::abi::guard::status(|| {
            // SAFETY: the application keeps to the call's man page.
            let result: $crate::error::Result<_> = unsafe { $body };
            result.map($crate::abi::operations::Success::status)
        })
    };
    (@run cancellable $args:tt $body:block) => {{
        // SAFETY: this is the entry point's own frame, and it owns nothing yet.
        unsafe { $crate::os::process::cancel::point() };
        $crate::abi::operations::operations!(@run $args $body)
    }};
    (@run hot [$handle:ident $($rest:tt)*] $body:block) => {{
        // SAFETY: the handle is open. This is the entry point's own frame, and it owns nothing.
        unsafe {
            if $crate::abi::handle::is_sampled($handle) {
                $crate::os::process::cancel::point();
            }
        }
        let status = $crate::abi::operations::operations!(@run [] $body);
        if status == <isize as $crate::abi::guard::Status>::from_errno($crate::error::Errno::AGAIN) {
            // SAFETY: as above. The call has had no effect that the application could miss.
            unsafe { $crate::os::process::cancel::point() };
        }
        status
    }};
    (@run blocking $args:tt $body:block) => {{
        // SAFETY: this is the entry point's own frame, and the application keeps to the man page.
        let result = unsafe { $crate::abi::guard::block(|| $body) };
        result.map_or_else($crate::abi::guard::Status::from_errno, $crate::abi::operations::Success::status)
    }};
}
pub(super) use operations;

/// What a successful call returns.
pub trait Success<T> {
    fn status(self) -> T;
}

impl<T: From<i8>> Success<T> for () {
    fn status(self) -> T {
        0.into()
    }
}

impl Success<isize> for usize {
    fn status(self) -> isize {
        self.try_into().unwrap_or(isize::MAX)
    }
}

impl Success<c_int> for usize {
    fn status(self) -> c_int {
        self.try_into().unwrap_or(c_int::MAX)
    }
}
