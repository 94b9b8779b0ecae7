//! The flags and enumerations that the provider uses. C enumerations are plain integers, since a
//! caller may pass any value.

use super::*;

constants! {
    // Capabilities.
    u64 {
        FI_MSG = 1 << 1,
        FI_RMA = 1 << 2,
        FI_TAGGED = 1 << 3,
        FI_ATOMIC = 1 << 4,
        FI_MULTICAST = 1 << 5,
        FI_COLLECTIVE = 1 << 6,
        FI_READ = 1 << 8,
        FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10,
        FI_SEND = 1 << 11,
        FI_TRANSMIT = 1 << 11,
        FI_REMOTE_READ = 1 << 12,
        FI_REMOTE_WRITE = 1 << 13,
        FI_MULTI_RECV = 1 << 16,
        FI_TRIGGER = 1 << 20,
        FI_FENCE = 1 << 21,
        FI_AV_USER_ID = 1 << 41,
        #[since(2, 0)] FI_TAGGED_DIRECTED_RECV = 1 << 45,
        #[since(2, 0)] FI_TAGGED_MULTI_RECV = 1 << 46,
        #[since(2, 0)] FI_EXACT_DIRECTED_RECV = 1 << 48,
        FI_RMA_PMEM = 1 << 49,
        FI_SOURCE_ERR = 1 << 50,
        FI_LOCAL_COMM = 1 << 51,
        FI_REMOTE_COMM = 1 << 52,
        FI_SHARED_AV = 1 << 53,
        FI_RMA_EVENT = 1 << 56,
        FI_SOURCE = 1 << 57,
        FI_NAMED_RX_CTX = 1 << 58,
        FI_DIRECTED_RECV = 1 << 59,
    }

    // Flags of calls and completions. Their bits overlap between calls.
    u64 {
        FI_REMOTE_CQ_DATA = 1 << 17,
        FI_MORE = 1 << 18,
        FI_PEEK = 1 << 19,
        FI_COMPLETION = 1 << 24,
        FI_EVENT = 1 << 24,
        FI_INJECT = 1 << 25,
        FI_INJECT_COMPLETE = 1 << 26,
        FI_TRANSMIT_COMPLETE = 1 << 27,
        FI_DELIVERY_COMPLETE = 1 << 28,
        FI_AFFINITY = 1 << 29,
        FI_COMMIT_COMPLETE = 1 << 30,
        FI_MATCH_COMPLETE = 1 << 31,
        #[since(2, 2)] FI_FIREWALL_ADDR = 1 << 42,
        FI_PEER = 1 << 43,
        FI_NUMERICHOST = 1 << 55,
        FI_CLAIM = 1 << 59,
        FI_DISCARD = 1 << 58,
        FI_SELECTIVE_COMPLETION = 1 << 59,
        FI_SYMMETRIC = 1 << 59,
        FI_SYNC_ERR = 1 << 58,
        FI_FETCH_ATOMIC = 1 << 58,
        FI_COMPARE_ATOMIC = 1 << 59,
        #[since(1, 20)] FI_MR_DMABUF = 1 << 40,
    }

    // Ordering.
    u64 {
        FI_ORDER_RAR = 1 << 0,
        FI_ORDER_RAW = 1 << 1,
        FI_ORDER_RAS = 1 << 2,
        FI_ORDER_WAR = 1 << 3,
        FI_ORDER_WAW = 1 << 4,
        FI_ORDER_WAS = 1 << 5,
        FI_ORDER_SAR = 1 << 6,
        FI_ORDER_SAW = 1 << 7,
        FI_ORDER_SAS = 1 << 8,
        FI_ORDER_STRICT = 0x1ff,
        FI_ORDER_RMA_RAR = 1 << 32,
        FI_ORDER_RMA_RAW = 1 << 33,
        FI_ORDER_RMA_WAR = 1 << 34,
        FI_ORDER_RMA_WAW = 1 << 35,
        FI_ORDER_ATOMIC_RAR = 1 << 36,
        FI_ORDER_ATOMIC_RAW = 1 << 37,
        FI_ORDER_ATOMIC_WAR = 1 << 38,
        FI_ORDER_ATOMIC_WAW = 1 << 39,
    }

    // Special addresses and keys.
    u64 {
        FI_ADDR_UNSPEC = u64::MAX,
        FI_ADDR_NOTAVAIL = u64::MAX,
        FI_KEY_NOTAVAIL = u64::MAX,
    }

    // Special sizes.
    usize {
        FI_SHARED_CONTEXT = usize::MAX,
        FI_NAME_MAX = 64,
    }

    // Address formats.
    u32 {
        FI_FORMAT_UNSPEC = 0,
        FI_SOCKADDR = 1,
        FI_SOCKADDR_IN = 2,
        FI_SOCKADDR_IN6 = 3,
        #[since(2, 3)] FI_SOCKADDR_IP = 17,
    }

    // Endpoint attributes.
    u32 {
        FI_EP_UNSPEC = 0,
        FI_EP_MSG = 1,
        FI_EP_RDM = 3,
        FI_PROTO_SOCK_TCP = 6,
        FI_PROTO_XNET = 25,
        FI_TC_UNSPEC = 0,
        FI_TC_DSCP = 0x100,
    }

    // Domain attributes.
    u32 {
        FI_AV_UNSPEC = 0,
        FI_AV_TABLE = 2,
        FI_PROGRESS_AUTO = 1,
        FI_PROGRESS_MANUAL = 2,
        #[since(1, 21)] FI_PROGRESS_CONTROL_UNIFIED = 3,
        FI_THREAD_SAFE = 1,
        FI_THREAD_DOMAIN = 3,
        FI_THREAD_COMPLETION = 4,
        FI_THREAD_ENDPOINT = 5,
        FI_RM_ENABLED = 2,
    }

    // Registration modes.
    c_int {
        FI_MR_UNSPEC = 0,
        FI_MR_BASIC = 1 << 0,
        FI_MR_SCALABLE = 1 << 1,
        FI_MR_VIRT_ADDR = 1 << 4,
        FI_MR_PROV_KEY = 1 << 6,
    }

    // Object classes.
    usize {
        FI_CLASS_FABRIC = 1,
        FI_CLASS_DOMAIN = 2,
        FI_CLASS_EP = 3,
        FI_CLASS_SEP = 4,
        FI_CLASS_RX_CTX = 5,
        FI_CLASS_SRX_CTX = 6,
        FI_CLASS_TX_CTX = 7,
        FI_CLASS_STX_CTX = 8,
        FI_CLASS_PEP = 9,
        FI_CLASS_AV = 11,
        FI_CLASS_MR = 12,
        FI_CLASS_EQ = 13,
        FI_CLASS_CQ = 14,
        FI_CLASS_CNTR = 15,
        FI_CLASS_WAIT = 16,
        FI_CLASS_POLL = 17,
        FI_CLASS_CONNREQ = 18,
        FI_CLASS_MC = 19,
        FI_CLASS_NIC = 20,
        FI_CLASS_AV_SET = 21,
        #[since(1, 20)] FI_CLASS_PROFILE = 30,
    }

    // `fi_control` commands.
    c_int {
        FI_GETOPSFLAG = 2,
        FI_SETOPSFLAG = 3,
        FI_ALIAS = 4,
        FI_DUP = 15,
        FI_GETWAIT = 5,
        FI_ENABLE = 6,
        FI_BACKLOG = 7,
        FI_GET_RAW_MR = 8,
        FI_MAP_RAW_MR = 9,
        FI_UNMAP_KEY = 10,
        FI_QUEUE_WORK = 11,
        FI_CANCEL_WORK = 12,
        FI_FLUSH_WORK = 13,
        FI_REFRESH = 14,
        FI_GETWAITOBJ = 16,
        #[since(2, 2)] FI_GET_FD = 20,
    }

    // Endpoint options.
    c_int {
        FI_OPT_ENDPOINT = 0,
        FI_OPT_MIN_MULTI_RECV = 0,
        FI_OPT_CM_DATA_SIZE = 1,
        #[since(1, 22)] FI_OPT_MAX_MSG_SIZE = 12,
        #[since(1, 22)] FI_OPT_MAX_RMA_SIZE = 14,
        #[since(1, 22)] FI_OPT_MAX_ATOMIC_SIZE = 15,
        #[since(1, 22)] FI_OPT_INJECT_MSG_SIZE = 16,
        #[since(1, 22)] FI_OPT_INJECT_ATOMIC_SIZE = 19,
        #[since(2, 2)] FI_OPT_FIREWALL_ADDR = 20,
    }

    // Wait objects.
    u32 {
        FI_WAIT_NONE = 0,
        FI_WAIT_UNSPEC = 1,
        FI_WAIT_SET = 2,
        FI_WAIT_FD = 3,
        FI_WAIT_YIELD = 5,
        FI_WAIT_POLLFD = 6,
    }

    // EQ events.
    u32 {
        FI_CONNREQ = 1,
        FI_CONNECTED = 2,
        FI_SHUTDOWN = 3,
        FI_AV_COMPLETE = 5,
        FI_JOIN_COMPLETE = 6,
    }

    // CQ and counter attributes.
    u32 {
        FI_CQ_FORMAT_CONTEXT = 1,
        FI_CQ_FORMAT_MSG = 2,
        FI_CQ_FORMAT_DATA = 3,
        FI_CQ_FORMAT_TAGGED = 4,
        FI_CQ_COND_THRESHOLD = 1,
        FI_CNTR_EVENTS_COMP = 0,
        #[since(1, 21)] FI_CNTR_EVENTS_BYTES = 1,
    }

    // Atomic data types.
    u32 {
        FI_INT8 = 0,
        FI_UINT8 = 1,
        FI_INT16 = 2,
        FI_UINT16 = 3,
        FI_INT32 = 4,
        FI_UINT32 = 5,
        FI_INT64 = 6,
        FI_UINT64 = 7,
        FI_FLOAT = 8,
        FI_DOUBLE = 9,
        FI_FLOAT_COMPLEX = 10,
        FI_DOUBLE_COMPLEX = 11,
        FI_LONG_DOUBLE = 12,
        FI_LONG_DOUBLE_COMPLEX = 13,
        FI_INT128 = 14,
        FI_UINT128 = 15,
        #[since(2, 0)] FI_FLOAT16 = 16,
        #[since(2, 0)] FI_BFLOAT16 = 17,
        #[since(2, 0)] FI_FLOAT8_E4M3 = 18,
        #[since(2, 0)] FI_FLOAT8_E5M2 = 19,
    }

    // Atomic operations.
    u32 {
        FI_MIN = 0,
        FI_MAX = 1,
        FI_SUM = 2,
        FI_PROD = 3,
        FI_LOR = 4,
        FI_LAND = 5,
        FI_BOR = 6,
        FI_BAND = 7,
        FI_LXOR = 8,
        FI_BXOR = 9,
        FI_ATOMIC_READ = 10,
        FI_ATOMIC_WRITE = 11,
        FI_CSWAP = 12,
        FI_CSWAP_NE = 13,
        FI_CSWAP_LE = 14,
        FI_CSWAP_LT = 15,
        FI_CSWAP_GE = 16,
        FI_CSWAP_GT = 17,
        FI_MSWAP = 18,
        #[since(2, 0)] FI_DIFF = 19,
    }

    // Collective operations.
    u32 {
        FI_BARRIER = 0,
        FI_BROADCAST = 1,
        FI_ALLTOALL = 2,
        FI_ALLREDUCE = 3,
        FI_ALLGATHER = 4,
        FI_REDUCE_SCATTER = 5,
        FI_REDUCE = 6,
        FI_SCATTER = 7,
        FI_GATHER = 8,
    }

    // Flags of AV sets. Each collective operation has one, from the first of these to the last.
    u64 {
        FI_BARRIER_SET = 1 << 40,
        FI_GATHER_SET = 1 << 48,
        FI_UNIVERSE = 1 << 57,
    }

    // Triggers and deferred work.
    u32 {
        FI_TRIGGER_THRESHOLD = 0,
        FI_OP_RECV = 0,
        FI_OP_SEND = 1,
        FI_OP_TRECV = 2,
        FI_OP_TSEND = 3,
        FI_OP_READ = 4,
        FI_OP_WRITE = 5,
        FI_OP_ATOMIC = 6,
        FI_OP_FETCH_ATOMIC = 7,
        FI_OP_COMPARE_ATOMIC = 8,
        FI_OP_CNTR_SET = 9,
        FI_OP_CNTR_ADD = 10,
    }

    // Profiling.
    u32 {
        #[since(1, 20)] FI_VAR_UNEXP_MSG_CNT = 0,
        #[since(1, 20)] FI_EVENT_UNEXP_MSG_RECVD = 0,
        #[since(1, 20)] FI_EVENT_UNEXP_MSG_MATCHED = 1,
    }

    // Parameters and logging.
    u32 {
        FI_PARAM_STRING = 0,
        FI_LOG_FABRIC = 1,
        FI_LOG_DOMAIN = 2,
        FI_LOG_EP_CTRL = 3,
        FI_LOG_EP_DATA = 4,
        FI_LOG_AV = 5,
        FI_LOG_CQ = 6,
        FI_LOG_EQ = 7,
        FI_LOG_MR = 8,
        FI_LOG_CNTR = 9,
        FI_LOG_WARN = 0,
        FI_LOG_TRACE = 1,
        FI_LOG_INFO = 2,
        FI_LOG_DEBUG = 3,
    }

    // The attributes of a card.
    c_int {
        FI_BUS_PCI = 1,
        FI_LINK_UP = 2,
    }
}
