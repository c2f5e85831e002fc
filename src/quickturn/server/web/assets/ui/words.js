// What the page says, in English and Chinese. Each view keeps its own words beside it.

const preferred = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag));
const chinese = /^zh/i.test(preferred ?? "");
export const locale = chinese ? "zh-Hans" : "en";

const COMMON = {
  talk: ["Talk", "对话"],
  translate: ["Translate", "翻译"],
  interpret: ["Interpret", "同传"],
  latency: ["Latency", "延迟"],
  views: ["Views", "功能"],
  send: ["Send", "发送"],
  stop: ["Stop", "停止"],
  cancel: ["Cancel", "取消"],
  close: ["Close", "关闭"],
  copy: ["Copy", "复制"],
  edit: ["Edit", "编辑"],
  remove: ["Remove", "删除"],
  again: ["Try again", "重试"],
  working: ["Working", "处理中"],
  detect: ["Detect language", "自动检测"],
  swap: ["Swap languages", "互换语言"],
  microphone: ["Microphone", "麦克风"],
  thrifty: ["Save data", "省流量"],
  reconnecting: ["Reconnecting…", "正在重新连接…"],
  local: ["This machine", "本机"],

  connecting: ["Connecting", "连接中"],
  ok: ["Ready", "就绪"],
  warming: ["Warming up", "正在预热"],
  draining: ["Stopping", "正在停止"],
  offline: ["Offline", "已离线"],
  locked: ["Locked", "已锁定"],
  slow: ["Objective missed", "未达到目标"],
  warmingDetail: [
    "The models are loading, and the first start downloads them. What you send now is answered when they are ready.",
    "正在加载模型，首次启动需要下载。现在发送的内容会在就绪后得到回复。",
  ],
  offlineDetail: [
    "The server cannot be reached. Check that quickturn serve is running and that you are on its network. Recent phrases still work.",
    "无法连接服务器。请确认 quickturn serve 正在运行，且与本设备在同一网络。最近的短语仍可使用。",
  ],
  downloading: ["Downloading {0}", "正在下载 {0}"],
  building: ["Building {0}", "正在构建 {0}"],
  fallback: ["A fallback model is in use.", "正在使用备用模型。"],
  unlock: ["This server needs a key", "此服务器需要密钥"],
  unlockDetail: [
    "Scan the code that quickturn serve --share printed, or ask whoever runs the server for a key.",
    "请扫描 quickturn serve --share 显示的二维码，或向服务器管理员索取密钥。",
  ],
  key: ["API key", "API 密钥"],
  rememberKey: ["Remember on this device", "在此设备上记住"],
  connect: ["Connect", "连接"],
  wrongKey: ["That key was not accepted.", "密钥不正确。"],
  unusableKey: [
    "A browser cannot send a key that holds spaces or marks such as / and =.",
    "浏览器无法发送含有空格或 /、= 等符号的密钥。",
  ],

  refused: ["{0}", "服务器未能完成请求：{0}"],
  unreachable: [
    "The server cannot be reached. Check the connection and try again.",
    "无法连接服务器。请检查网络后重试。",
  ],
  reload: [
    "Part of this page did not arrive. Check the connection and reload it.",
    "页面未能完整加载。请检查网络后刷新。",
  ],
  missingLanguage: [
    "Choose another language, or have the server's owner add this one. {0}",
    "服务器没有这一语言的模型。请改选其他语言，或请管理员添加。{0}",
  ],
  noRoom: [
    "The server is busy with other calls. This one starts as soon as there is room.",
    "服务器正忙于其他通话，有空位时会自动接通。",
  ],
  noSocket: [
    "The server answers, but a live connection cannot be opened. Check that any proxy passes WebSockets.",
    "服务器有响应，但无法建立实时连接。请确认代理支持 WebSocket。",
  ],
  denied: [
    "The microphone is blocked. Allow it in this site's settings, beside the address bar, and press again.",
    "麦克风已被禁用。请在地址栏旁的网站设置中允许使用，然后重试。",
  ],
  noMicrophone: [
    "No microphone was found. Connect one and press again.",
    "未找到麦克风。请连接后重试。",
  ],
  busyMicrophone: [
    "The microphone could not be opened. Close any program that holds it, and press again.",
    "无法打开麦克风。请关闭占用它的程序后重试。",
  ],
  insecure: [
    "Browsers allow the microphone only over HTTPS or on localhost. Start the server with --share, and open the link that it prints.",
    "浏览器只允许在 HTTPS 或 localhost 下使用麦克风。请用 --share 启动服务器，并打开它显示的链接。",
  ],
  tabDenied: [
    "No tab was shared. Press Start and pick one.",
    "未共享标签页。请点击“开始”并选择一个。",
  ],
  noTabSound: [
    "No sound was shared. In Chrome or Edge, pick a tab and turn on “Also share tab audio”.",
    "未共享声音。请在 Chrome 或 Edge 中选择标签页，并开启“同时分享标签页音频”。",
  ],

  // The stages of a wait and the models' jobs, by the server's names for them.
  network: ["Network", "网络"],
  upload: ["Upload", "上传"],
  queue: ["Queue", "排队"],
  preprocess: ["Pre-processing", "预处理"],
  inference: ["Inference", "推理"],
  postprocess: ["Post-processing", "后处理"],
  turn_wait: ["Turn wait", "等待说完"],
  recognition: ["Recognition", "语音识别"],
  turn_check: ["Turn check", "判断句尾"],
  lookup: ["Lookup", "查询"],
  model: ["Model", "模型"],
  speech: ["Speech", "语音合成"],
  lip_sync: ["Lip-sync", "口型同步"],
  client: ["Client", "客户端"],
};

/** Returns `word(name, ...values)`. A name with no entry, such as a new stage, is shown as it is. */
export function wording(own) {
  const words = new Map(Object.entries({ ...COMMON, ...own }));
  return (name, ...values) =>
    words.get(name)?.[Number(chinese)].replace(/\{(\d)\}/g, (_, index) => values[index]) ?? name;
}

export const word = wording({});

export function duration(ms) {
  const size = Math.abs(ms);
  if (size >= 999.5) return `${(ms / 1000).toFixed(size < 9995 ? 2 : 1)} s`;
  return `${size < 9.95 ? Number(ms.toFixed(1)) : Math.round(ms)} ms`;
}

export function size(bytes) {
  return bytes < 1e6
    ? `${Math.ceil(bytes / 1e3)} kB`
    : `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}
