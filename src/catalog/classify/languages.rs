//! Common verbs in Chinese, Japanese, Korean, Russian, Spanish, Portuguese, French, Italian and German.
//!
//! An entry in an alphabet is the start of a word. The others are found anywhere, as those scripts join their words.

use crate::catalog::{Class, words};
use crate::text;

const READS: &str =
    "获取 查询 搜索 查找 查看 列出 检索 读取 返回 计算 分析 检查 显示 统计 识别 解析 翻译 推荐 验证 列表 详情 提供 信息 排行 热榜
    獲取 查詢 搜尋 取得 検索 一覧 表示 参照 確認 計算 返し 返す 조회 검색 가져 반환 목록 분석 계산 확인
    получ поиск найти найд ищет список показ возвращ провер
    obtener obtiene obtén busca consulta consulte listar lista devuelve muestra mostra leer calcula verifica analiza
    obter obtém retorna pesquis analisa obtenir obtient récup recherch cherche affich lister liste renvoie retourne
    ottieni ottiene cerca elenca restituisce recupera suche sucht abruf ruft liefert zeigt auflist liest berechne prüf";

const WRITES: &str = "创建 新建 添加 新增 插入 生成 保存 转换 导出 复制 绘制 建立 作成 追加 変換 생성 추가 저장 변환
    созда добав сохран crear crea agrega añad guarda criar cria adiciona salva gerar créer crée ajout aggiung
    erstell hinzufüg speicher";

const IRREVERSIBLE: &str = "删除 移除 清空 清除 销毁 覆盖 替换 写入 修改 更新 发送 发表 推送 提交 执行 运行 部署 取消 撤销 终止
    停止 重启 重置 付款 转账 退款 下单 购买 授权 合并 回复 刪除 發送 執行 削除 消去 上書 送信 投稿 実行 支払 購入 送金 変更
    삭제 제거 전송 발송 실행 결제 취소 수정 배포 удал отправ выполн запус оплат отмен опублик измен обнов
    elimina borra envia envía envie ejecut pagar publica cancela compra vender actualiz modific exclui apaga remover
    executa atualiz deleta supprim efface envoie envoyer exécut payer publier annul modifier cancella invia esegu
    lösch entfern sende verschick ausführ bezahl veröffentlich überschreib stornier aktualisier änder";

/// Things that can't be taken back once made, and words that are verbs only where nothing is being read.
const OUTWARD: &str =
    "订单 支付 发布 评论 消息 邮件 密钥 令牌 权限 交易 注文 決済 メール メッセージ コメント 権限 주문 메시지 댓글
    권한 заказ платеж сообщени pedido pago pagamento factura fatura mensaje mensagem comentario comentário correo
    commande paiement ordine messaggio bestellung zahlung nachricht";

/// The gravest verb in the name or the description's first sentence. `description` is in lower case.
pub(super) fn verb(name: &[String], description: &str) -> Option<(&'static str, Class)> {
    let mut said = words::split(sentence(description));
    said.extend_from_slice(name);
    let find = |list: &'static str| list.split_whitespace().find(|entry| said.iter().any(|word| has(word, entry)));
    let (reads, writes) = (find(READS), find(WRITES));
    let outward = find(OUTWARD).filter(|_| writes.is_some() || reads.is_none());
    let with = |class| move |word| (word, class);
    let acts = |entry: &&str| {
        said.iter().any(|word| {
            has(word, entry) && !is_what_is_read(word, entry) && !(reads.is_some() && says_how_fresh(word, entry))
        })
    };
    let graver = IRREVERSIBLE.split_whitespace().find(acts).or(outward).map(with(Class::Irreversible));
    graver.or(writes.map(with(Class::Write))).or(reads.map(with(Class::Read)))
}

/// The verb that the description starts with, if it can't be undone.
pub(super) fn opens_gravely(description: &str) -> Option<&'static str> {
    let first = words::split(sentence(description)).into_iter().next()?;
    IRREVERSIBLE.split_whitespace().find(|entry| first.starts_with(entry) && has(&first, entry))
}

/// In Chinese, a verb after a reading verb is part of its object, unless a conjunction comes between them.
fn is_what_is_read(clause: &str, verb: &str) -> bool {
    let before = clause.rsplit_once(verb).map_or("", |(before, _)| before);
    ["获取", "查询", "搜索", "查看", "列出"].iter().any(|read| before.contains(read))
        && !before.contains(['并', '和', '或', '后', '再', '及', '且', '与'])
}

/// "Updated live" and "updated daily" describe what is read.
fn says_how_fresh(clause: &str, verb: &str) -> bool {
    let before = clause.rsplit_once(verb).map_or("", |(before, _)| before);
    verb == "更新" && ["实时", "每日", "每天", "最近", "最新", "最后", "定期"].iter().any(|when| before.ends_with(when))
}

fn sentence(description: &str) -> &str {
    text::head(description.trim_start(), 300).split(['.', '。', '\n']).next().unwrap_or_default()
}

fn has(word: &str, entry: &str) -> bool {
    match word.strip_prefix(entry) {
        // English has `publication`, `eliminates` and `creative`.
        Some(ending) if entry.is_ascii() => {
            !words::among(word, "sender listen modifier payer commander")
                && ["", "r", "n", "e", "en", "a", "ar", "er", "t", "i", "z", "s"].contains(&ending)
        }
        Some(_) => true,
        None => entry.starts_with(|first: char| first >= '\u{3040}') && word.contains(entry),
    }
}
