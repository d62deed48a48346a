# The default calibration text, beside code and prose from Python's standard library. All of it is model-written.
chats:
  - - |-
      my towels smell musty even right after I wash them. front loader, I use plenty of detergent and softener. what am I doing wrong
    - |-
      The detergent and softener may be the problem. Too much of either leaves a film on the fibers, which traps body oil and gives bacteria somewhere to grow.

      1. **Clean the machine.** Wipe inside the rubber door seal, empty the drain filter, and run the hottest cycle with nothing in the drum.
      2. **Rewash the towels hot**, with half your usual detergent, no softener, and an extra rinse.
      3. **Dry them right away.** A few hours in a closed washer can bring the smell back.

      Afterward, leave the door ajar between loads so the drum can dry out.
    - |-
      could I throw in vinegar and bleach together to speed it up?
    - |-
      No, please don't mix them. Vinegar is an acid, and it reacts with bleach to release chlorine gas, which can seriously harm your lungs. Use just one product, following its label and your washer's manual. For colored towels, an oxygen-based laundry powder on its own is a good choice.
  - - |-
      This is supposed to return all the users but I always get an empty array. Why?

      ```js
      async function loadUsers(ids) {
        const users = [];
        ids.forEach(async (id) => {
          const res = await fetch(`/api/users/${id}`);
          users.push(await res.json());
        });
        return users;
      }
      ```
    - |-
      `forEach` ignores the promises its callback returns, so your function reaches `return users` before any request has finished. Map each ID to a promise and wait for all of them:

      ```js
      async function loadUsers(ids) {
        return Promise.all(
          ids.map(async (id) => {
            const res = await fetch(`/api/users/${id}`);
            if (!res.ok) {
              throw new Error(`User ${id}: HTTP ${res.status}`);
            }
            return res.json();
          })
        );
      }
      ```

      The requests run concurrently, and the results keep the same order as `ids`. I added the `res.ok` check because `fetch` doesn't reject on a 404 or 500. If one failure shouldn't spoil the whole batch, use `Promise.allSettled` instead.
  - - |-
      I'm tiling a kitchen floor, 4.2 m by 3.5 m, minus an island that's 1.5 by 0.8. Tiles come in boxes covering 1.44 m² at €38.50 a box. How many boxes do I need with 10% extra, and what will it cost?
    - |-
      **Step 1: Find the area to be tiled.**
      Whole floor: 4.2 × 3.5 = 14.7 m²
      Island: 1.5 × 0.8 = 1.2 m²
      Remaining: 14.7 − 1.2 = 13.5 m²

      **Step 2: Add 10% for cuts and breakage.**
      13.5 × 1.10 = 14.85 m²

      **Step 3: Convert to boxes.**
      14.85 ÷ 1.44 ≈ 10.31, which rounds up to 11.

      **Step 4: Work out the price.**
      11 × 38.50 = 423.50

      You need **11 boxes**, for a total of **€423.50**.
    - |-
      Another shop has them 12% cheaper but charges €45 for delivery. Worth it?
    - |-
      Only just. The discount is 423.50 × 0.12 = €50.82, so the tiles would cost 423.50 − 50.82 = €372.68. With delivery, that comes to 372.68 + 45 = **€417.68**.

      You would save €5.82 and avoid carrying the boxes yourself. Whichever shop you choose, ask for boxes from the same batch, since the shade can vary.
  - - |-
      Why did the printing press change Europe so much? People could already copy books by hand.
    - |-
      They could, but a scribe might spend months on one volume, and every copy introduced fresh mistakes. After Johannes Gutenberg developed his press in Mainz around 1450, a workshop could turn out hundreds of nearly identical copies in a similar time. By 1500, presses had operated in more than 200 European towns.

      That had several consequences:

      - **Books became cheaper.** Merchants, students and artisans could own them, which made learning to read more worthwhile.
      - **Arguments outran censors.** Martin Luther's pamphlets were reprinted from city to city faster than the authorities could confiscate them.
      - **Scholars could compare notes.** Astronomers in different countries could check the same table and report its errors.
      - **Languages became more uniform.** Printers favored spellings that the widest market would understand.

      Printing itself was much older in China and Korea. Europe's rapid expansion owed a lot to small alphabets, available paper and fierce commercial competition.
  - - |-
      Write an email to my landlord. The heating has been out since Monday, I already called twice, it's 13 degrees inside. Flat 4B. Firm but polite please.
    - |-
      Subject: Urgent: no heating in Flat 4B since Monday

      Dear [Landlord's name],

      I am writing to follow up on my two phone calls about the heating in Flat 4B. It stopped working on Monday, and the temperature indoors has now fallen to 13°C.

      Please arrange for an engineer to attend within the next 24 hours and confirm the appointment in writing. I can provide access at short notice. If the repair cannot be completed on that visit, I would ask that you supply portable heaters in the meantime.

      I would appreciate a reply by the end of today.

      Kind regards,
      [Your name]
      [Phone number]
    - |-
      great, now a short version I can text
    - |-
      Hi, it's [name] in Flat 4B. The heating has been off since Monday and it's down to 13°C in here. I've called twice and just emailed you too. Could you confirm today when someone is coming to fix it? Thanks.
  - - |-
      Extract the order as JSON. Use null for anything that's missing.

      "Hello, this is the café on the harbour, account C-2087. For delivery on 14 March 2025 we'd like 6 bags of espresso beans at 21.40 each, 24 cartons of oat milk at 1.85, and 3 sleeves of paper cups (not sure of the price). All in euros. Please use the side door, we don't open until 8."
    - |-
      ```json
      {
        "account_id": "C-2087",
        "delivery_date": "2025-03-14",
        "currency": "EUR",
        "items": [
          {
            "product": "espresso beans",
            "quantity": 6,
            "unit": "bag",
            "unit_price": 21.40
          },
          {
            "product": "oat milk",
            "quantity": 24,
            "unit": "carton",
            "unit_price": 1.85
          },
          {
            "product": "paper cups",
            "quantity": 3,
            "unit": "sleeve",
            "unit_price": null
          }
        ],
        "contact_phone": null,
        "delivery_notes": "Use the side door. The café opens at 08:00."
      }
      ```
  - - |-
      Mañana tengo mi primera entrevista de trabajo, para recepcionista de un hotel, y estoy muy nerviosa. ¿Qué digo si me preguntan por mi experiencia? Solo he ayudado en la tienda de mis tíos.
    - |-
      ¡Eso también es experiencia! En una tienda se atiende al público, se cobra y se resuelven quejas, que es buena parte del trabajo de recepción. Podrías decir algo así:

      «Todavía no he trabajado en un hotel, pero he atendido a clientes en un negocio familiar. Allí aprendí a mantener la calma cuando había cola y a buscar soluciones si alguien no quedaba satisfecho. Tengo muchas ganas de aprender su sistema de reservas».

      Prepara además un ejemplo real de algún problema que hayas resuelto y ensáyalo en voz alta esta noche.
    - |-
      ¿Y si al final me dicen que si tengo alguna pregunta?
    - |-
      Lleva dos o tres pensadas, porque demuestran interés:

      - ¿Cómo es la formación durante las primeras semanas?
      - ¿Cómo se organizan los turnos?
      - ¿Cuáles son los siguientes pasos del proceso?

      Intenta llegar diez minutos antes. ¡Mucha suerte!
  - - |-
      Postgres. I have customers(id, name) and orders(id, customer_id, total, created_at). I need each customer's total spend for 2024, including the ones who bought nothing, highest first.
    - |-
      ```sql
      SELECT c.id,
             c.name,
             COUNT(o.id) AS order_count,
             COALESCE(SUM(o.total), 0) AS total_spent
      FROM customers AS c
      LEFT JOIN orders AS o
        ON o.customer_id = c.id
       AND o.created_at >= DATE '2024-01-01'
       AND o.created_at < DATE '2025-01-01'
      GROUP BY c.id, c.name
      ORDER BY total_spent DESC;
      ```

      Keep the date conditions in the `ON` clause. In a `WHERE` clause they would discard the rows with no matching order, and those customers would disappear.
    - |-
      Works, but it's slow with 8 million orders.
    - |-
      Try an index that covers the columns the query reads:

      ```sql
      CREATE INDEX CONCURRENTLY orders_created_idx
        ON orders (created_at) INCLUDE (customer_id, total, id);
      ```

      Then compare the plans with `EXPLAIN (ANALYZE, BUFFERS)`. If most of the table falls in 2024, a sequential scan may still win, and a materialized view refreshed nightly would help more.
  - - |-
      I've had a cold for four days and my doctor wouldn't give me antibiotics. Wouldn't they help at least a little?
    - |-
      Unfortunately not. Colds are caused by viruses, while antibiotics attack structures found in bacteria, such as their cell walls. A virus multiplies inside your own cells and has none of those targets. You would risk side effects like diarrhea or a rash, and encourage resistant bacteria, without recovering any sooner.

      Most colds ease within 7 to 10 days, although a cough can linger for about three weeks. Until then, rest, drink enough fluids, and try a saline spray for congestion. Acetaminophen (paracetamol) can relieve aches if it's safe for you. Check the labels, because many combination cold remedies already contain it and it's easy to take too much.

      Call your doctor again if you have a fever for more than three days, don't improve after ten days, or start to recover and then get worse. Seek urgent care for difficulty breathing, chest pain or confusion.

      I hope you feel better soon.
  - - |-
      Can you write a short poem about my grandmother's garden in November? She died in the spring and we're selling the house. Nothing too sugary.
    - |-
      **November, Her Garden**

      The bean poles lean the way she left them.
      Her gloves have stiffened on the sill.
      Nobody told the late chrysanthemums,
      and they are out there, blooming still.

      We've labeled boxes, read the meter,
      and swept the last leaves from the shed.
      The robin waits beside the barrow
      for someone who will turn the bed.

      The buyers think it's only earth there,
      that bare strip underneath the wall.
      In April they'll have forty tulips
      and no idea who to call.
    - |-
      Oh, that's lovely. Could you give me one line to write on a card for the new owners?
    - |-
      "Our grandmother loved this garden, so give it one spring before you dig: she may have left you a few surprises."

      I'm sorry for your loss. If there's a plant you especially associate with her, you might ask about taking a cutting before you hand over the keys.
  - - |-
      solve 2x^2 - 7x - 15 = 0 and show the steps, I keep messing up the signs
    - |-
      Start by writing each coefficient together with its sign: $a = 2$, $b = -7$, $c = -15$.

      **1. Compute the discriminant.**

      $$b^2 - 4ac = (-7)^2 - 4(2)(-15) = 49 + 120 = 169$$

      Subtracting a negative number is the same as adding, which is why we get $+120$.

      **2. Apply the quadratic formula.**

      $$x = \frac{-b \pm \sqrt{169}}{2a} = \frac{7 \pm 13}{4}$$

      **3. Take each case.**

      $$x = \frac{20}{4} = 5 \quad \text{or} \quad x = \frac{-6}{4} = -\frac{3}{2}$$

      **4. Check.** For $x = 5$, we have $2(25) - 35 - 15 = 0$, as required.
    - |-
      my teacher wants it done by factoring
    - |-
      Look for two numbers whose product is $ac = -30$ and whose sum is $b = -7$. They are $-10$ and $3$. Use them to split the middle term, then group:

      $$2x^2 - 10x + 3x - 15 = 2x(x - 5) + 3(x - 5) = (2x + 3)(x - 5)$$

      A product is zero only when one of its factors is zero, so $x = 5$ or $x = -\frac{3}{2}$, the same as before.
  - - |-
      Summarize this in three bullets for someone who missed the meeting:

      The committee spent most of the evening on the library roof. The surveyor found that the leak above the children's section is worse than expected, and patching it would only buy about two years. Full replacement was quoted at $186,000, against $41,000 for the patch. After some disagreement, members voted 5 to 2 for replacement, provided that a county grant covers at least half. The application is due on May 30 and the treasurer will draft it. If it succeeds, the building will close for six weeks from early September, with a temporary lending desk at the sports center. The discussion of Sunday opening was put off until next month.
    - |-
      - **Decision:** The committee voted 5–2 to replace the library roof for $186,000, as long as a county grant pays at least half.
      - **Next step:** The treasurer will draft the grant application, due May 30. Sunday opening will be discussed next month.
      - **Impact:** If funded, the library will close for six weeks from early September, and lending will move to the sports center.
  - - |-
      need a bash script that gzips every .log file older than 14 days in a folder. some of the names have spaces. I'd like a dry run option too
    - |-
      ```bash
      #!/usr/bin/env bash
      set -euo pipefail

      dir="${1:?usage: $0 DIRECTORY [--dry-run]}"
      mode="${2:-}"

      if [[ ! -d "$dir" ]]; then
        echo "Not a directory: $dir" >&2
        exit 1
      fi

      find "$dir" -type f -name '*.log' -mtime +13 -print0 |
        while IFS= read -r -d '' file; do
          if [[ "$mode" == "--dry-run" ]]; then
            printf 'Would compress: %s\n' "$file"
          else
            gzip -- "$file"
          fi
        done
      ```

      Save it as `compress-logs.sh`, make it executable with `chmod +x compress-logs.sh`, and try `./compress-logs.sh logs --dry-run` first.

      - `-print0` and `read -d ''` separate names with a null byte, so spaces are handled correctly.
      - `find` rounds ages down to whole days, so `-mtime +13` matches files at least 14 days old.
      - Subfolders are included. Add `-maxdepth 1` after `"$dir"` to skip them.
  - - |-
      我下个月第一次去成都，只有两天时间，带着父母，不想太累。能帮我安排一下行程吗？
    - |-
      当然可以。带父母出行，建议每天只安排两个主要景点，中午留出休息时间。

      **第一天**
      - 上午：去大熊猫繁育研究基地。熊猫早上比较活跃，最好开园就到；园区很大，可以坐观光车。
      - 下午：到人民公园喝盖碗茶，体验当地的慢生活。
      - 晚上：在宽窄巷子散步，顺便尝尝小吃。

      **第二天**
      - 上午：参观杜甫草堂，里面绿树成荫，路也比较平坦。
      - 下午：游览武侯祠，再逛逛旁边的锦里。
      - 晚上：如果还有精神，可以看一场川剧变脸。

      热门景点请提前预约，并带好身份证。住宿选在地铁站附近会方便很多。
    - |-
      我爸不太能吃辣，有什么推荐的吗？
    - |-
      成都不辣的美食也不少，比如清汤抄手、蹄花汤、樟茶鸭、甜烧白和赖汤圆。想吃火锅的话，点鸳鸯锅就可以了。需要注意的是，当地的“微辣”对外地人来说可能也很辣，点菜时最好直接说明“不要辣椒和花椒”，或者请服务员把蘸料单独放。
  - - |-
      How does raising interest rates bring down inflation? Seems like it just makes my mortgage more expensive, which is the opposite.
    - |-
      Your more expensive mortgage is actually part of the mechanism. Inflation tends to rise when total spending grows faster than the economy's ability to supply things, and higher rates slow that spending.

      Households with loans have less left over each month. Saving becomes more attractive. Companies postpone projects that no longer justify the cost of borrowing, so they hire fewer people. Faced with weaker demand, sellers find it harder to raise prices. The currency often strengthens as well, making imports cheaper.

      Expectations matter too. If everyone believes inflation will return to 2%, wages and contracts are set with that figure in mind.

      There are two catches. The full effect can take a year or two to arrive, so central banks may overshoot and cause a recession. And lower inflation usually doesn't mean lower prices: if it falls from 8% to 2%, a basket that went from $100 to $108 still climbs to about $110 the following year.
  - - |-
      Why does this C function print garbage when I use the result?

      ```c
      char *join(const char *a, const char *b) {
          char buf[256];
          sprintf(buf, "%s %s", a, b);
          return buf;
      }
      ```
    - |-
      `buf` is a local array, so its lifetime ends when the function returns. The caller gets a dangling pointer, and reading through it is undefined behavior. Long inputs could also overflow the 256 bytes.

      Allocate exactly what you need on the heap:

      ```c
      #include <stdio.h>
      #include <stdlib.h>
      #include <string.h>

      char *join(const char *a, const char *b) {
          size_t size = strlen(a) + strlen(b) + 2; /* space and '\0' */
          char *out = malloc(size);
          if (out == NULL) {
              return NULL;
          }
          snprintf(out, size, "%s %s", a, b);
          return out;
      }
      ```

      The caller now owns the string and must check it for `NULL` and `free()` it when finished. Compiling with `-Wall -Wextra` will warn you about the original mistake.
  - - |-
      Make a table comparing gas, induction and regular electric cooktops. I cook a lot and have two small kids.
    - |-
      | Feature | Gas | Induction | Radiant electric |
      |---|---|---|---|
      | Response to controls | Instant | Instant | Slow |
      | Energy reaching the pan | About 30–40% | About 85% | About 75% |
      | Cookware | Any | Magnetic only | Flat-bottomed |
      | Cleaning | Fiddly grates | Easy wipe | Spills burn on |
      | Burn risk | Open flame | Lowest | Stays hot for a while |
      | Combustion fumes | Yes | None | None |
      | Purchase price | Medium | Highest | Lowest |

      **Induction is probably your best fit.** It responds as quickly as gas, won't heat up without a pan, and usually has a child lock. The glass does still get hot from the pan itself.

      Before buying:

      - [ ] Check that a magnet sticks to the base of your pans.
      - [ ] Ask an electrician whether you need a new circuit.
      - [ ] Measure the cutout in your countertop.
    - |-
      Will cast iron work?
    - |-
      Yes, very well. Just lift it rather than sliding it, so it doesn't scratch the glass. 🍳
  - - |-
      Translate into French and German, formal tone: "Thank you for your order. Unfortunately, the blue model is out of stock until 12 June. We can send you the grey one today or give you a full refund. Please let us know which you prefer."
    - |-
      **French**

      Nous vous remercions de votre commande. Malheureusement, le modèle bleu est en rupture de stock jusqu'au 12 juin. Nous pouvons vous expédier le modèle gris dès aujourd'hui ou vous rembourser intégralement. Merci de nous indiquer la solution que vous préférez.

      **German**

      Vielen Dank für Ihre Bestellung. Leider ist das blaue Modell bis zum 12. Juni nicht auf Lager. Wir können Ihnen noch heute das graue Modell zusenden oder den vollen Kaufpreis erstatten. Bitte teilen Sie uns mit, welche Möglichkeit Sie bevorzugen.
    - |-
      Why is "Ihnen" capitalised in the middle of a sentence?
    - |-
      German capitalises the polite forms of "you": *Sie*, *Ihnen* and *Ihr*. The capital letter changes the meaning, since lowercase *ihnen* means "to them". Without it, you would be offering to send the grey model to somebody else.
  - - |-
      What's the difference between copyright, a trademark and a patent? I'm starting a small board game company.
    - |-
      They protect different things, and one game can involve all three.

      ### Copyright
      This covers creative expression, such as your artwork and the wording of the rulebook. In most countries it arises automatically. It generally doesn't protect the underlying mechanics, so someone else can make a game that plays similarly.

      ### Trademark
      This covers names and logos that tell buyers who made a product. A registration can be renewed indefinitely while the mark is in use. Search the official register before you print any boxes.

      ### Patent
      This covers new, non-obvious inventions, usually for 20 years from filing. Patents are expensive and rarely worthwhile for board games.

      The most common trap for a small publisher is freelance art. Paying an illustrator doesn't necessarily make you the copyright owner, so get a signed assignment or license. The details vary by country, and it's worth having a local lawyer review that contract.
  - - |-
      New to Rust. I get "borrow of moved value: `words`" here and I don't understand it.

      ```rust
      fn longest(words: Vec<String>) -> usize {
          words.iter().map(|w| w.len()).max().unwrap_or(0)
      }

      fn main() {
          let words = vec!["pear".to_string(), "apricot".to_string()];
          let n = longest(words);
          println!("{n} {:?}", words);
      }
      ```
    - |-
      Because `longest` takes a `Vec<String>` by value, calling it transfers ownership of the vector. It is dropped when the function ends, so `main` can't print it afterward.

      The function only reads the data, so let it borrow a slice:

      ```rust
      fn longest(words: &[String]) -> usize {
          words.iter().map(|w| w.len()).max().unwrap_or(0)
      }
      ```

      Then call it with `longest(&words)`. As a rule of thumb, take `&T` to read, `&mut T` to modify, and `T` when the function needs to keep the value.

      Note that `len()` counts bytes. If your words might contain letters like `é`, `w.chars().count()` is closer to what you want.
  - - |-
      Rewrite this so a normal person can understand it:

      "Owing to the implementation of essential infrastructure enhancement activities, residents are hereby advised that an interruption to the provision of water services is anticipated between 09:00 and 15:00 on Thursday. Subsequent to restoration, temporary discolouration may be experienced, in which eventuality the cold kitchen tap should be operated until clarity is achieved."
    - |-
      Your water will be off on Thursday from 9 am to 3 pm while we improve the system. When it comes back on, it may look discoloured. If it does, run the cold tap in your kitchen until the water is clear.
    - |-
      Now make it friendlier, for our building's group chat. Add a reminder to fill the kettle
    - |-
      Hi everyone! 👋 Quick heads-up: there'll be no water this Thursday from 9 am to 3 pm. Fill the kettle and a few bottles beforehand, and get your shower in early! If the water looks a funny colour afterwards, just let the cold kitchen tap run until it clears. Please pass this on to any neighbours who aren't in the chat. 💧
  - - |-
      My 8 year old asked why we have seasons and I said it's because we're closer to the sun in summer. Is that right?
    - |-
      It's a very common guess, but no. Earth is actually closest to the Sun in early January, in the middle of the northern winter.

      Seasons happen because Earth's axis is tilted by about 23.4 degrees. When your half of the planet leans toward the Sun, the light arrives more directly and the days are longer, so the ground warms up. Six months later it leans away, and you get slanting light and short days. That's also why Australia has summer while Canada has winter.
    - |-
      Oops. Is there an easy way to show her?
    - |-
      Grab a flashlight and a sheet of paper, and turn off the lights.

      Shine the beam straight down and have her draw around the small, bright circle. That's summer. Now, from the same distance, shine it at a slant and let her trace the big, dim oval. That's winter.

      Then ask, "If you were a chilly ant, which patch would you stand in?" The flashlight gives out the same light both times, but in the oval it has to be shared over more paper.
  - - |-
      Give me a simple accessible newsletter signup form in HTML and CSS, no frameworks. It should wrap on phones.
    - |-
      ```html
      <form class="signup" action="/subscribe" method="post">
        <label for="email">Email address</label>
        <input id="email" name="email" type="email"
               autocomplete="email" aria-describedby="hint" required>
        <button type="submit">Subscribe</button>
        <p id="hint">One email a month. Unsubscribe at any time.</p>
      </form>

      <style>
        .signup { display: flex; flex-wrap: wrap; gap: 0.5rem; max-width: 32rem; }
        .signup label, .signup p { flex-basis: 100%; margin: 0; }
        .signup input { flex: 1 1 14rem; padding: 0.6rem; font: inherit; }
        .signup button {
          padding: 0.6rem 1.2rem;
          border: 0;
          background: #1d4e89;
          color: #fff;
          font: inherit;
        }
        .signup :focus-visible { outline: 3px solid #b45309; outline-offset: 2px; }
      </style>
      ```

      The label and hint are both linked to the input, so screen readers announce them. On narrow screens the button drops to its own line. Remember to validate the address on the server as well.
  - - |-
      Oi! Ganho R$ 3.200 por mês e nunca sobra nada. Como faço para começar a guardar dinheiro?
    - |-
      Oi! O primeiro passo é descobrir para onde o dinheiro está indo. Pegue os extratos dos últimos dois meses e separe os gastos em três grupos: essenciais, dívidas e todo o resto.

      Depois, experimente o seguinte:

      1. **Comece com pouco.** Guardar 5% do salário dá R$ 160 por mês, ou R$ 1.920 em um ano.
      2. **Separe no dia do pagamento.** Agende uma transferência automática, em vez de esperar para ver o que sobra.
      3. **Priorize as dívidas caras.** Os juros do rotativo do cartão e do cheque especial superam de longe o rendimento de uma aplicação segura.
      4. **Revise as despesas pequenas.** Assinaturas esquecidas, tarifas bancárias e entregas de comida pesam mais do que parece.

      A primeira meta pode ser uma reserva equivalente a um mês de despesas, em uma aplicação de baixo risco que permita resgate a qualquer momento. Se quiser, me diga quanto você gasta com moradia, alimentação e transporte, e montamos um orçamento juntos.
  - - |-
      hey, is it going to rain this afternoon?
    - |-
      I can't see live forecasts, so your phone's weather app is the best place to check. The radar view is especially useful for the next hour or two. Do you have something planned?
    - |-
      was going to go for a run. honestly I'm looking for an excuse, I skipped the last two weeks and feel like I've lost everything
    - |-
      You've lost much less than you think. Two weeks off might make the first run feel heavy, but most of your fitness is still there, and the rest tends to come back quickly.

      Make today small enough that it's hard to say no: walk for five minutes, jog for ten at a pace where you could chat, then walk home. Don't look at your speed, and don't try to make up the missed miles. If you stopped because of pain or illness, though, make sure that has cleared up first.
    - |-
      no just busy. ok fine, ten minutes
    - |-
      Ten minutes counts. Put your shoes on now, before you have time to renegotiate. A bit of drizzle won't hurt, but if you hear thunder, you've got your excuse.
  - - |-
      Our shop had 1,250 visitors in March and 45 of them bought something. In April it was 1,600 visitors and 52 sales. My partner says April was better, I say it was worse. Who's right?
    - |-
      You each have a point, because you're measuring different things.

      **Number of sales**
      The increase is 52 − 45 = 7, and 7 / 45 ≈ 0.156, so sales rose by about **15.6%**.

      **Number of visitors**
      The increase is 1,600 − 1,250 = 350, and 350 / 1,250 = 0.28, so visits rose by **28%**.

      **Share of visitors who bought**
      - March: 45 / 1,250 = 0.036 = **3.6%**
      - April: 52 / 1,600 = 0.0325 = **3.25%**

      So April brought more sales, but the conversion rate fell by 0.35 percentage points. At March's rate, you would have expected 1,600 × 0.036 = 57.6 sales, or five or six more than you got.

      With counts this small, a gap of that size could easily be chance. I'd watch another couple of months before changing anything, and compare profit too, especially if you paid for advertising to attract the extra visitors.
languages:
  # Spanish: local news
  - |-
    El mercado municipal reabrió ayer sus puertas tras dieciocho meses de obras, medio año más de lo previsto. La reforma, que ha costado 3,4 millones de euros, ha permitido recuperar la cubierta de hierro original e instalar cámaras frigoríficas en el sótano. De los sesenta puestos disponibles, cuarenta y siete ya están ocupados; el resto saldrá a concurso en octubre.

    Desde primera hora, decenas de vecinos hacían cola frente a la entrada principal. «En la carpa provisional pasábamos frío en invierno y se nos estropeaba el género en verano», explicó una pescadera que lleva treinta años en el oficio. No todos comparten su entusiasmo: la asociación de comerciantes advierte de que la subida de los alquileres podría expulsar a los negocios más pequeños. El Ayuntamiento, por su parte, se ha comprometido a congelar las tasas durante dos años y estudia ampliar el horario a las tardes de los viernes.
  # Spanish: memoir
  - |-
    Cuando se iba la luz en el pueblo, y se iba casi todas las noches de lluvia, mi abuelo sacaba las sillas al corredor y decía que por fin se podía conversar. Nosotros protestábamos un rato, porque la película siempre quedaba por la mitad, pero terminábamos sentados a sus pies, oyendo caer el agua sobre los cafetales. Entonces contaba lo del año en que el río se llevó el puente y tuvieron que cruzar la cosecha en canoa, bulto por bulto.

    La historia nunca era la misma. A veces había un caimán; otras, un cura que no sabía nadar. Mi abuela lo corregía desde la cocina sin levantar la voz: que no fueron cien bultos sino doce, que él ni siquiera estaba allí. Tardé muchos años en comprender que aquella discusión era su manera de quererse. Ahora vivo en una ciudad donde jamás falla la electricidad y, algunas noches, apago todo para ver si me acuerdo de cómo seguía el cuento.
  # French: film review
  - |-
    Il ne se passe presque rien dans ce premier long métrage, et c'est précisément ce qui en fait le prix. Une gardienne d'écluse, à quelques semaines de la retraite, apprend que son poste sera automatisé. On lui envoie un jeune technicien chargé d'installer les capteurs ; elle lui offre du café, il n'ose pas lui dire qu'il déteste ça. De ce point de départ minuscule, la réalisatrice tire une comédie mélancolique d'une étonnante justesse.

    La caméra prend son temps, s'attarde sur les mains, les cordages, la brume qui monte du canal. On regrettera sans doute une musique trop insistante, ainsi qu'une intrigue familiale dont le récit aurait pu se passer. Mais les deux interprètes sont si pudiques, si drôles dans leurs silences, qu'on pardonne volontiers ces maladresses. La dernière scène, tournée en un seul plan à l'aube, mérite à elle seule le déplacement.
  # French: administrative letter
  - |-
    Madame, Monsieur,

    Par courrier du 6 février, vous m'avez adressé une facture de régularisation d'un montant de 742,18 € au titre de ma consommation d'électricité. Je me permets d'en contester le calcul, qui repose sur une estimation et non sur un relevé réel. En effet, l'index retenu par vos services s'élève à 28 460 kWh, alors que mon compteur n'affichait que 25 915 kWh le 10 février, comme en atteste la photographie ci-jointe.

    Je vous serais donc reconnaissante de bien vouloir établir une facture rectificative et de suspendre, dans l'intervalle, le prélèvement prévu à la fin du mois. Je précise que le logement est resté inoccupé de juillet à septembre. À défaut de réponse de votre part dans un délai de deux mois, je me verrai contrainte de saisir le médiateur compétent.

    Je vous prie d'agréer, Madame, Monsieur, l'expression de mes salutations distinguées.
  # German: instructions
  - |-
    Vor der ersten längeren Fahrt im Frühjahr sollten Sie Ihr Fahrrad gründlich überprüfen. Beginnen Sie mit den Reifen: Der zulässige Luftdruck ist auf der Seitenwand angegeben. Zeigen sich Risse im Gummi, muss der Mantel ersetzt werden. Ziehen Sie anschließend beide Bremshebel kräftig an. Lassen sie sich bis zum Lenker durchdrücken, sind entweder die Beläge abgenutzt oder die Züge zu locker eingestellt.

    Die Kette reinigen Sie am besten mit einem trockenen Lappen, bevor Sie auf jedes Glied einen Tropfen Öl geben. Überschüssiges Schmiermittel wird nach einigen Minuten abgewischt, da es sonst Schmutz anzieht. Achten Sie unbedingt darauf, dass nichts auf die Bremsscheiben gelangt. Von einem Hochdruckreiniger ist abzuraten, weil das Wasser in die Lager eindringen kann. Zum Schluss kontrollieren Sie Scheinwerfer, Rücklicht und Klingel. Arbeiten an hydraulischen Bremsen überlassen Sie im Zweifel einer Fachwerkstatt.
  # German: opinion column
  - |-
    Wer auf dem Land wohnt und kein Auto besitzt, braucht vor allem eines: Geduld. Der erste Bus fährt um zehn nach sechs, der nächste, wenn die Schule aus ist, und in den Ferien fährt oft gar keiner. Trotzdem wird in der Verkehrspolitik seit Jahren hauptsächlich über Fahrpreise gestritten. Doch was nützt die günstigste Monatskarte, wenn an der Haltestelle nichts hält?

    Natürlich kann niemand verlangen, dass leere Gelenkbusse im Viertelstundentakt durch jedes Dorf rollen. Aber zwischen diesem Zerrbild und dem heutigen Zustand läge viel Vernünftiges: Kleinbusse auf Bestellung, verlässliche Anschlüsse am Bahnhof, sichere Radwege in die Kreisstadt. Das alles kostet Geld, und zwar dauerhaft, nicht nur für die drei Jahre eines Modellprojekts. Seinen Zweitwagen verkauft schließlich nur, wer darauf vertrauen darf, dass es das Angebot auch übermorgen noch gibt.
  # Chinese: popular science
  - |-
    绿茶、乌龙茶和红茶的味道相差很大，不少人以为它们来自完全不同的植物。其实，同一棵茶树上的鲜叶，可以做成其中任何一种，关键在于加工方法。

    叶片被采下并揉捻之后，细胞里的茶多酚会在酶的作用下与氧气发生反应，颜色逐渐由绿变红。制作绿茶时，人们先用高温使酶失去活性，这道工序叫作“杀青”，因此茶汤清亮，滋味鲜爽。红茶则恰好相反，需要让叶片充分氧化，生成茶黄素和茶红素，口感也就更加醇厚。乌龙茶介于两者之间，师傅要反复摇动叶片，再根据香气判断何时停止。

    了解了这些，冲泡和保存的道理也就不难明白：细嫩的绿茶适合用八十摄氏度左右的水，开封后应当密封、避光，并尽快喝完；乌龙茶则往往需要沸水，才能把香气充分激发出来。至于哪一种最好，并没有标准答案，适合自己的口味就行。
  # Chinese: workplace notice
  - |-
    关于办公区搬迁的通知

    各位同事：

    因业务发展需要，公司将于9月18日起迁至科技园B座12层。为确保各项工作顺利衔接，现将有关事项通知如下：

    一、请于9月15日下午五点前完成个人物品的整理，并在纸箱上注明部门和工位编号。贵重物品请自行保管。

    二、电脑及显示器由信息技术部统一拆装，请提前备份重要数据。搬迁期间，内部报销系统暂停使用，预计两天后恢复。

    三、合同、发票等资料须由各部门指定专人清点，封箱后交财务部登记，不得随意丢弃。

    四、新办公区距地铁站步行约六分钟。由于停车位有限，需要申请的员工请在本周五前填写登记表。原有门禁卡届时失效，新卡可在前台领取。

    如有疑问，请及时与行政部联系。由此带来的不便，敬请谅解，感谢大家的支持与配合！
  # Portuguese: travel guide
  - |-
    A melhor maneira de conhecer Lisboa é a pé, desde que se aceite que quase todos os caminhos sobem. Comece cedo em Alfama, quando as ruas ainda cheiram a pão quente e a roupa acabada de estender. Não vale a pena seguir o mapa com muito rigor: mais tarde ou mais cedo, qualquer escadinha vai dar a um miradouro com vista para o Tejo. Leve sapatos de sola de borracha, porque a calçada é bonita, mas escorrega.

    À hora do almoço, afaste-se das praças principais e procure uma tasca com os pratos do dia escritos numa toalha de papel. A tarde pode ser passada em Belém, entre o Mosteiro dos Jerónimos e os jardins à beira-rio. Se ainda tiver forças, volte ao Cais do Sodré e apanhe o barco para Cacilhas. A travessia demora cerca de dez minutos, custa pouco e oferece aquilo que nenhum terraço consegue: a cidade inteira, dourada pelo fim do dia, a afastar-se devagar sobre a água.
  # Italian: museum guide
  - |-
    Gli affreschi che decorano questa sala furono eseguiti con una tecnica che non ammetteva ripensamenti. Il pittore stendeva i colori, diluiti in acqua, sull'intonaco ancora umido; asciugandosi, la calce reagiva con l'aria e imprigionava i pigmenti in una sottile pellicola minerale. Ogni mattina si preparava perciò soltanto la porzione di muro che si pensava di terminare entro sera, la cosiddetta «giornata». Osservando la parete di sinistra con la luce radente, se ne distinguono ancora i contorni.

    Noterete che il cielo appare oggi quasi grigio. L'azzurro, infatti, veniva spesso applicato a secco e con il passare dei secoli si è staccato. Durante l'ultimo restauro si è scelto di non ricostruire le parti perdute, ma di colmare le lacune con un tratteggio leggero, riconoscibile da vicino. La visita prosegue nel chiostro, oltre la porta alla vostra destra. Si prega di non usare il flash.
  # Russian: personal letter
  - |-
    Здравствуй, дорогая сестра! Прости, что так долго не писал: первый месяц на метеостанции пролетел совершенно незаметно. Нас здесь пятеро, если не считать собаки, которая уверена, что она начальник. Каждые три часа нужно выходить на площадку, снимать показания приборов и передавать сводку, поэтому спать я научился в любое время и в любом положении.

    На прошлой неделе была такая метель, что до склада ходили, держась за верёвку. Зато потом небо очистилось, и я впервые увидел северное сияние. Пробовал фотографировать, но телефон сразу замёрз, так что придётся тебе поверить на слово. Кормят хорошо, я даже сам начал печь хлеб, хотя первую буханку не стала есть и собака.

    Как мама себя чувствует? Починили ли вам крышу? Если соберёшься отправлять посылку, положи, пожалуйста, шерстяные носки и какую-нибудь толстую книгу. Вертолёт обещают в конце февраля. Обнимаю вас всех и очень скучаю.
  # Japanese: blog entry
  - |-
    先週の日曜日、久しぶりに近所の銭湯へ行ってきました。家のお風呂が故障したので仕方なく、というのが正直なところです。ところが、のれんをくぐった瞬間、木の下駄箱と石けんの匂いに、子どものころの記憶が一気によみがえりました。

    お湯は思ったよりずっと熱く、足を入れたり出したりしていると、常連らしいおばあさんが「端のほうがぬるいよ」と笑って教えてくれました。肩までつかって高い天井を見上げているうちに、仕事の悩みもどうでもよくなってくるから不思議です。考えてみれば、スマートフォンを一時間も見なかったのは何か月ぶりでしょうか。

    帰りには、もちろん瓶のコーヒー牛乳を飲みました。給湯器の修理は水曜日に終わりましたが、今週末もまたタオルを持って出かけるつもりです。
  # Korean: food culture
  - |-
    김장은 겨울 동안 먹을 김치를 한꺼번에 담그는 한국의 오랜 풍습이다. 보통 기온이 떨어지는 11월 중순부터 12월 초 사이에 하며, 가족과 이웃이 모여 일을 나눈다. 전날 소금에 절여 둔 배추를 깨끗이 씻은 뒤 고춧가루, 마늘, 생강, 젓갈로 만든 양념을 잎 사이사이에 바른다. 날씨가 따뜻한 남쪽 지방에서는 김치가 빨리 시지 않도록 간을 더 세게 하는 편이다.

    최근에는 1인 가구가 늘면서 김치를 사 먹거나 절임 배추를 주문하는 사람이 많아졌다. 그래도 일을 마친 뒤 갓 담근 김치에 삶은 돼지고기를 곁들여 먹는 즐거움만큼은 변하지 않았다. 이러한 김장 문화는 2013년 유네스코 인류무형문화유산에 등재되었다.
  # Arabic: farming
  - |-
    تُعدّ النخلة من أقدم الأشجار التي زرعها الإنسان في المناطق الجافة، فهي تتحمل الحرارة الشديدة وملوحة التربة. وفي الواحات يستفيد المزارعون من ظلها لزراعة الرمان والخضروات تحتها. يبدأ التلقيح في الربيع، ثم تنضج الثمار تدريجيًا خلال الصيف. ومع تراجع المياه الجوفية، اتجهت مزارع كثيرة إلى الري بالتنقيط، لأنه يوصل الماء إلى الجذور مباشرة ويقلل ما يضيع منه بالتبخر.
  # Hindi: public health advice
  - |-
    बरसात के मौसम में मच्छरों से फैलने वाली बीमारियों का खतरा बढ़ जाता है। इसलिए घर के आसपास पानी जमा न होने दें और कूलर तथा गमलों को हर हफ़्ते साफ़ करें। पानी की टंकी हमेशा ढककर रखें। बच्चों को पूरी बाँह के कपड़े पहनाएँ और सोते समय मच्छरदानी लगाएँ। अगर तेज़ बुखार, सिरदर्द या जोड़ों में दर्द हो, तो अपने मन से दवा न लें, बल्कि नज़दीकी स्वास्थ्य केंद्र जाकर जाँच कराएँ।
  # Turkish: interview
  - |-
    — Saat tamirciliğine nasıl başladınız?

    — On üç yaşındaydım, babam yaz tatilinde boş gezmeyeyim diye beni çarşıdaki bir ustanın yanına verdi. İlk yıl hiçbir saate dokunamadım; yalnızca dükkânı süpürdüm, çay taşıdım ve izledim. Meğer ustam sabrımı ölçüyormuş. Bir gün önüme bozuk bir çalar saat koydu. Söktüm, topladım, üç vida arttı ama saat çalıştı.

    — Artık herkes saate telefonundan bakıyor. İşleriniz azalmadı mı?

    — Bir dönem çok azaldı, hatta kapatmayı bile düşündüm. Fakat son yıllarda gençler dedelerinden kalan saatleri getirmeye başladı. Bazen tamir ücreti saatin değerini geçiyor, bunu açıkça söylüyorum. Yine de yaptırıyorlar, çünkü istedikleri zamanı öğrenmek değil, o sesi yeniden duymak.

    — Bu mesleği öğrenmek isteyenlere ne önerirsiniz?

    — Acele etmesinler. Eliniz titriyorsa ya da canınız sıkkınsa o gün kapağı açmayacaksınız. Gerisi zamanla öğrenilir.
  # Polish: nature writing
  - |-
    Puszcza Białowieska, położona na granicy Polski i Białorusi, należy do najlepiej zachowanych lasów nizinnych Europy. Kto wchodzi do niej po raz pierwszy, bywa zaskoczony, bo zamiast równych rzędów sosen widzi plątaninę powalonych pni, mchów i paproci. Ten pozorny bałagan ma jednak ogromne znaczenie. W martwym drewnie żyją setki gatunków grzybów i owadów, którymi z kolei żywią się rzadkie dzięcioły.

    Najsłynniejszym mieszkańcem puszczy jest żubr. Po pierwszej wojnie światowej nie został tu ani jeden, a gatunek udało się ocalić dzięki nielicznym zwierzętom z hodowli i ogrodów zoologicznych. W 1952 roku pierwsze osobniki wróciły na wolność. Dziś najłatwiej spotkać je zimą, o świcie, kiedy wychodzą na łąki w poszukiwaniu pożywienia. Choć wyglądają na powolne i łagodne, potrafią biec znacznie szybciej od człowieka, dlatego należy obserwować je z daleka i pod żadnym pozorem ich nie dokarmiać.
  # Indonesian: school speech
  - |-
    Selamat pagi, Bapak dan Ibu guru serta anak-anak yang saya banggakan. Mulai hari Senin depan, sekolah kita akan membuka bank sampah di samping perpustakaan. Caranya sederhana: bawalah botol plastik, kardus, atau kaleng bekas yang sudah dibersihkan dari rumah. Petugas akan menimbangnya, lalu mencatat nilainya dalam buku tabungan kelas masing-masing. Pada akhir semester, uang yang terkumpul dapat digunakan untuk membeli buku atau membiayai kegiatan bersama.

    Kalian tentu masih ingat ketika halaman ini terendam banjir pada musim hujan yang lalu. Setelah selokan dibongkar, ternyata penyebabnya adalah tumpukan bungkus makanan kita sendiri. Karena itu, saya berharap program ini tidak hanya ramai pada minggu pertama. Biasakanlah membawa tempat minum dan kotak bekal, serta ajaklah keluarga untuk ikut memilah sampah. Terima kasih atas perhatian kalian, dan selamat belajar.
prose:
  # Encyclopedia: engineering
  - |-
    The Suez Canal is an artificial waterway in Egypt that connects Port Said, on the Mediterranean Sea, with the city of Suez, at the northern end of the Red Sea. About 193 kilometres (120 mi) long, it has no locks and allows ships to travel between Europe and Asia without rounding the Cape of Good Hope.

    Construction began in April 1859 under a company organised by the French diplomat Ferdinand de Lesseps. The early excavation relied on conscripted Egyptian labourers, who were later largely replaced by steam dredgers. The canal opened on 17 November 1869. Six years afterwards, heavy debts forced the Egyptian ruler to sell his shares to the British government for about £4 million.

    President Gamal Abdel Nasser nationalised the company on 26 July 1956, prompting an invasion by Israel, Britain and France that ended in withdrawal under international pressure. The waterway was closed again during the war of June 1967 and did not reopen until 1975. An expansion completed in 2015 added a parallel channel along part of the route. In March 2021, a grounded container ship blocked traffic for six days, delaying several hundred vessels and disrupting supply chains around the world.
  # Fiction: literary
  - |-
    The ferryman had already chained the boat when she came down the bank, carrying her shoes.

    "Last crossing was at six," he said.

    "I know. I watched it go."

    "Then you'll know the next one's at seven tomorrow."

    She sat on an upturned crate and began picking burrs from her hem, as though that settled the matter in her favour. Across the water, someone was lighting the lamps in the mill house, one window after another. He saw her count them.

    "You're the miller's eldest," he said slowly. "I took you over, what, eleven years ago? You had a green trunk."

    "Twelve. I sold the trunk."

    "He's been poorly."

    "That's what the letter said." She did not look up. "It's been in my pocket since August. I got as far as that hedge at four o'clock, and I've been standing behind it like a fool."

    The ferryman studied the river, which was doing nothing unusual. His supper would be on the table by now, with a plate over it. He sighed, felt in his coat for the key, and let the chain run rattling into the bottom of the boat.

    "I believe I left my pipe on the other side," he said. "You may as well come and help me look."

    It was sticking out of his breast pocket. She was kind enough not to mention it.
  # Popular science: biology
  - |-
    Every evening, as the light fades over the open ocean, an enormous crowd starts to climb. Lanternfish, shrimp, squid and crustaceans smaller than a grain of rice leave the dim water hundreds of meters down and swim toward the surface. They feed all night, and before sunrise they sink again. Measured by the sheer mass of animals involved, it is thought to be the largest migration on Earth, and it happens daily.

    Sonar operators stumbled on it during the Second World War, when their instruments reported a seafloor that rose after dark. The echoes turned out to be coming largely from the gas-filled swim bladders of countless small fish.

    Why go to so much trouble? The food is at the top, where sunlight supports microscopic algae, but so are predators that hunt by sight. Commuting lets an animal eat in the pantry and hide in the cellar. The travelers are so sensitive to light that a full moon can keep them deeper than usual.

    All this coming and going matters to the rest of us. Carbon swallowed near the surface is breathed out and excreted at depth, where some of it stays for centuries. Just how much is still uncertain, partly because the animals are remarkably good at dodging nets.
  # Product review
  - |-
    ★★★★☆ Good vacuum, silly dustbin (updated after 7 months)

    Bought this cordless on sale for $179 to replace a corded upright that weighed about as much as I do. We have 1,100 sq ft, mostly hardwood, two rugs, and a husky mix who sheds like it's his job.

    The good: it's light, it gets under the couch, and the little headlight shows you dust you will wish you'd never seen. Hair really doesn't wrap around the roller, which I had assumed was marketing nonsense. On the normal setting I can do the whole place on one charge.

    The not so good: "up to 50 minutes" apparently means eco mode with no attachments. I timed 27 minutes on normal and just under 9 on turbo, and you NEED turbo for rugs. The bin is tiny, and when you pop it open half the fur stays wedged at the top, so I keep a chopstick by the trash can. It also won't stand up by itself. Why?? Who approved that?

    Update: the latch cracked in month five. Support asked for a photo and had a new part on my porch in four days, no charge, so I'm bumping this from three stars to four. Replacement filters are $16 for two. Would I buy it again? For hard floors, absolutely. If you have wall-to-wall carpet, keep looking.
  # Contract clause
  - |-
    12. TERM AND TERMINATION

    12.1 This Agreement shall commence on the Effective Date and continue for twenty-four (24) months (the "Initial Term"), after which it shall renew for successive periods of twelve (12) months unless either Party gives at least sixty (60) days' prior written notice of non-renewal.

    12.2 Without prejudice to any other right or remedy, either Party may terminate this Agreement by written notice if the other Party: (a) commits a material breach and, where the breach is capable of remedy, fails to remedy it within thirty (30) days of being required to do so; (b) becomes insolvent or ceases to carry on business; or (c) is prevented by a Force Majeure Event from performing its obligations for more than ninety (90) consecutive days.

    12.3 Upon termination, the Warehouse Operator shall make all Stored Goods available for collection and refund, on a pro rata basis, any Fees paid in respect of the period after termination, provided that it may first deduct any undisputed sums owed by the Customer.

    12.4 Clauses 8 (Confidentiality), 10 (Limitation of Liability) and 17 (Governing Law) shall survive the expiry or termination of this Agreement, however arising.
  # Encyclopedia: biography
  - |-
    Marie Curie (7 November 1867 – 4 July 1934) was a Polish-born physicist and chemist whose research established much of the early science of radioactivity. Born Maria Skłodowska in Warsaw, then under Russian rule, she worked as a governess before moving to Paris in 1891 to study at the Sorbonne. She married the physicist Pierre Curie in 1895.

    While measuring the radiation given off by uranium ores, she noticed that pitchblende was more active than its uranium content could explain. In 1898 the couple announced two new elements, polonium and radium. They shared the 1903 Nobel Prize in Physics with Henri Becquerel. After Pierre was killed in a street accident in 1906, she took over his teaching, becoming the first woman to lecture at the university. A second Nobel Prize, in Chemistry, followed in 1911.

    During the First World War she equipped vehicles with X-ray apparatus and trained women to operate them near the front. Her elder daughter, Irène, who assisted in this work, went on to share the chemistry prize in 1935. Curie died at a sanatorium in Haute-Savoie of a blood disorder generally attributed to radiation exposure. Her remains were transferred to the Panthéon in 1995.
  # Recipe
  - |-
    Red Lentil Soup with Lemon and Cumin
    Serves 4. Preparation: 10 minutes. Cooking: 35 minutes.

    3 tbsp olive oil
    1 large onion, chopped
    2 carrots, diced
    3 garlic cloves, crushed
    2 tsp ground cumin
    1 tbsp tomato paste
    250 g (1¼ cups) red lentils, rinsed
    1.2 litres (5 cups) vegetable stock
    Juice of 1 lemon
    ½ tsp chilli flakes

    Warm two tablespoons of the oil in a heavy pan over medium heat. Add the onion, carrots and a pinch of salt, and cook for 8 minutes, until soft but not browned. Stir in the garlic, cumin and tomato paste and fry for a minute more, or until the paste darkens.

    Tip in the lentils and stock. Bring to the boil, skim off any foam, then simmer, partly covered, for 20–25 minutes. The lentils should collapse when pressed against the side of the pan. Take off the heat and blend about half, leaving the rest for texture. Add the lemon juice a little at a time, tasting as you go.

    Sizzle the chilli flakes briefly in the remaining oil and spoon over each bowl. Serve with warm flatbread. The soup keeps for three days in the fridge and will thicken as it stands, so loosen it with water when reheating.
  # Sports report
  - |-
    Ten-man Rovers came from two goals down to beat Athletic 3-2 on Saturday, climbing out of the relegation zone for the first time since October.

    It had looked a lost cause at the interval. The visitors went ahead in the 12th minute when a corner was allowed to bounce across the six-yard box, and doubled their lead from the penalty spot after a clumsy challenge that also earned the home left-back a second yellow card. Boos followed the players down the tunnel.

    The introduction of a 19-year-old winger changed everything. Making only his third league appearance, he beat two defenders to set up the captain's header on 58 minutes, then curled in the equaliser himself from the edge of the area. Athletic, who had 64 per cent of possession and 17 shots, struck the bar twice before they were caught on the break in the fourth minute of stoppage time, the veteran centre-forward scuffing home off his shin in front of 8,412 disbelieving supporters.

    "I'd love to tell you it was tactics," the manager said. "Mostly I asked them whether they fancied walking through town on Monday."

    Rovers move up to 20th, on 34 points with six games left, and travel to the leaders on Tuesday night.
  # Financial summary
  - |-
    Revenue for the third quarter was $482.6 million, an increase of 7.2% from $450.1 million a year earlier. Higher selling prices contributed 4.5 percentage points of growth and volume added 3.6 points, partly offset by a 0.9-point headwind from foreign exchange. Sales in the Food Packaging segment rose 11% to $301.4 million, while Industrial Products was broadly flat at $181.2 million as distributors continued to reduce inventory.

    Gross margin widened to 31.8% from 30.4%, reflecting lower resin and freight costs. Operating income of $58.9 million included a $6.2 million restructuring charge related to the consolidation of two plants. Net income was $39.5 million, or $0.79 per diluted share, compared with $34.0 million, or $0.67, in the prior-year period.

    Cash from operations totaled $71.3 million and capital expenditures were $24.8 million, leaving free cash flow of $46.5 million. Net debt stood at 1.9 times trailing adjusted EBITDA. The board declared a quarterly dividend of $0.22 per share, payable December 15.

    Citing softer orders in Europe, management narrowed its full-year revenue guidance to between $1.88 billion and $1.91 billion. The earnings outlook is unchanged.
  # Forum post
  - |-
    Re: Car won't start after sitting 2-3 days, battery is NEW

    Ok so posting the fix because I hate it when people just say "nvm solved it" and vanish.

    Recap: 2013 hatchback, 128k miles, dead every Monday morning. Replaced the battery, no change. Alternator was putting out 14.2V so not that either. Dealer wanted $160 just to look at it, lol no.

    Did what a couple of you suggested and borrowed a clamp meter. With everything off it was pulling about 380 mA, and from what I've read it should be under 50. Tip for anyone else trying this: you have to wait a good half hour for the car to go to sleep or the numbers are meaningless. Wasted most of Saturday learning that one.

    Started pulling fuses one at a time and it dropped to 22 mA on the interior lighting circuit. Folded the back seat down, shut the hatch, and yep... cargo light still on. The plastic tab that presses the switch had snapped off, probably when I crammed a bookcase in there in January. I've been lighting the inside of my trunk 24/7 for three months.

    $9 part, five minutes. Thanks all, esp. whoever told me to stop throwing parts at it. You were rude but you were right.

    EDIT: two weeks later, still starts first try.
  # Scientific abstract
  - |-
    Background: Street trees are widely promoted as a defence against urban heat, but their effect on night-time air temperature is less well characterised than their daytime shading. We examined how canopy cover and street geometry jointly influence cooling in a mid-sized temperate city.

    Methods: Shielded sensors were mounted 3 m above ground at 96 sites and logged at 10-min intervals over two summers. Canopy cover within a 50 m radius was derived from airborne lidar. Associations were estimated with linear mixed-effects models adjusted for elevation, wind speed and impervious surface fraction.

    Results: Each 10-percentage-point increase in canopy was associated with a 0.34 °C reduction in afternoon temperature (95% CI 0.26–0.42; p < 0.001). The nocturnal effect was smaller (0.11 °C; 95% CI 0.04–0.18) and was not detectable in narrow streets with a height-to-width ratio above 1.5. Daytime cooling declined by 38% after prolonged dry periods, consistent with reduced transpiration.

    Conclusions: The thermal benefit of planting depends on both urban form and soil moisture. Although the observational design limits causal inference, these findings suggest that irrigation and ventilation should be considered alongside canopy targets.
  # Essay
  - |-
    I have been learning the piano for nine years and I am still bad at it. I say this without modesty. There is a slow piece I have played perhaps two thousand times, and at the same bar, on most evenings, my left hand arrives like a guest who has been given the wrong address.

    People who hear about this want to help. They recommend methods. They assume, reasonably, that I am on my way somewhere and have been delayed. We have grown so used to treating every pastime as an apprenticeship that a person who bakes is asked when she will open a shop, and a person who jogs is asked which marathon. To do a thing indefinitely, with no prospect of distinction, looks like a failure of planning.

    But consider what the amateur gets. I know that piece from the inside, the way you know a house by having bumped into its furniture. When I hear it played properly I understand exactly what has been overcome, and the pleasure is almost unbearable. Incompetence, patiently maintained, turns out to be a form of attention.

    And there is something else. All day I am useful; I answer, I deliver, I follow up. For half an hour after dinner, nothing whatever depends on me. I would not want to spoil that by improving too much.
  # Encyclopedia: geography
  - |-
    Lake Titicaca lies in the Andes on the border between Peru and Bolivia, at an elevation of roughly 3,810 metres (12,500 ft). It covers about 8,300 square kilometres and reaches a maximum depth of around 280 metres. The Strait of Tiquina divides it into a large, deep northern basin and a much shallower southern one. More than 25 rivers feed the lake, but only the Desaguadero drains it; about nine-tenths of the water it loses is removed by evaporation.

    The lake moderates the cold climate of the surrounding Altiplano, allowing potatoes, quinoa and barley to be grown along its shores. The city of Tiwanaku, near the southern end, was the centre of an influential state that declined around AD 1000. The Incas, who took control of the region in the 15th century, regarded the Isla del Sol as a sacred place. Today the main lakeside towns are Puno, in Peru, and Copacabana, in Bolivia, and Aymara and Quechua are widely spoken alongside Spanish. The Uros people maintain floating islands made from totora reeds.

    Native wildlife includes a flightless grebe and a large, fully aquatic frog. Both are threatened, and the lake as a whole suffers from untreated sewage, mining runoff and introduced fish.
  # Fiction: science fiction
  - |-
    The alarm has been going for six minutes when the engineer finally drifts onto the bridge, holding a sandwich.

    "Tell me that's a faulty sensor," says the captain.

    "It's a faulty sensor."

    "Is it?"

    "No. But you looked like you needed a moment." He hooks a foot under the rail and squints at the display. "Huh. We're heavier than we were yesterday."

    "By how much?"

    "Forty kilos, give or take."

    The navigator turns around in her seat. They are two hundred days out, and the nearest solid object is a lump of ice that nobody has bothered to name. "Ships don't gain weight," she says. "Where is it?"

    "Cargo bay three."

    "Three's empty. I sealed it myself."

    "Yes," he says. "That's the part I don't care for."

    The captain reaches up and silences the alarm. Without it they can hear the ordinary noises of the ship: the fans, the pumps, the tick of the hull cooling on its shadowed side. Beneath those, faint and evenly spaced, comes something else. Three knocks, a pause. Three knocks.

    Nobody moves. A crumb sails slowly past the navigator's ear.

    "Well," the captain says at last, unbuckling her harness, "whatever it is, it has manners. Bring a flashlight."
  # Popular science: physics and computing
  - |-
    Your phone does not tell the navigation satellites where it is. It only listens. Each satellite, circling about 20,200 kilometers overhead, carries atomic clocks and endlessly broadcasts a message that amounts to "here is my orbit, and here is the time." The signal takes around seven hundredths of a second to reach you. Multiply the exact delay by the speed of light and you have a distance; collect several distances and there is only one sensible place you can be.

    The snag is that light covers 300 meters in a millionth of a second, and the clock in your pocket is nowhere near that good. The solution is elegant: treat the clock's error as one more unknown. Three coordinates plus one error make four unknowns, which is why a receiver needs at least four satellites in view.

    Even the atomic clocks need correcting. Their speed makes them lose about 7 microseconds a day relative to clocks on the ground, while the weaker gravity at that height makes them gain about 45. Engineers allow for the net 38 microseconds by tuning them slightly slow before launch. So the next time a blue dot guides you to the dentist, spare a thought for Einstein, whose theories are quietly helping to keep it on the right street.
  # Encyclopedia: political history
  - |-
    The Meiji Restoration was the political upheaval that ended the Tokugawa shogunate in Japan and returned formal authority to the emperor in 1868. The shogunate, which had governed from Edo since 1603, was weakened by financial difficulties and by the treaties it accepted after an American squadron under Commodore Matthew Perry arrived in 1853. Opposition gathered in the southwestern domains of Satsuma and Chōshū, whose forces led the defeat of Tokugawa loyalists in the Boshin War of 1868–69.

    The new government renamed Edo as Tokyo and began a rapid programme of centralisation. The feudal domains were replaced by prefectures in 1871, the same year that the yen was adopted. A railway between Tokyo and Yokohama opened in 1872, and military conscription and a new land tax followed in 1873. The loss of hereditary privileges provoked several samurai uprisings, of which the largest, the Satsuma Rebellion, was suppressed in 1877.

    A constitution influenced by the Prussian model was promulgated on 11 February 1889, and the Imperial Diet first met the following year, although only about one per cent of the population could vote. Historians continue to debate whether these events are better described as a coup or a revolution.
  # News report
  - |-
    Regional officials voted late Wednesday to remove a century-old dam, ending a dispute that has divided the valley for nearly a decade.

    The 6-3 decision followed four hours of public comment in a packed high school gymnasium. The 28-foot structure has generated no electricity since 1987, and inspectors rated its condition as poor last spring. Repairs were estimated at $14 million, roughly twice the cost of demolition.

    Supporters, including anglers and several downstream towns, said removal would reduce the risk of a sudden failure and reopen about 40 miles of spawning habitat. Owners of the 85 homes around the reservoir argued that they would be left with mudflats, lower property values and possibly dry wells.

    "I taught three kids to swim off that dock," one resident told the board. "You can't put that in a spreadsheet."

    The board's chair acknowledged the loss but said the district could no longer insure the structure. An amendment sets aside $600,000 to deepen any affected wells.

    Work is not expected to begin for at least 18 months, pending permits and tests of the sediment behind the dam. An attorney for the homeowners' association said Thursday that the group had not decided whether to appeal.
  # Spoken lecture: philosophy
  - |-
    Okay, let's get started. Can everyone at the back hear me? Good. So last week I asked you to think about promises, and a lot of you wrote something like, well, you should keep them because people get hurt if you don't. Which is a perfectly sensible answer. I want to spend today making you a bit less comfortable with it.

    Suppose my neighbour's moving abroad, and she asks me to keep watering this really hideous cactus, and I say, I promise. And off she goes. She's never coming back, she's never going to ask, and, let's just stipulate, she's forgotten the whole thing by the time the plane lands. Can I throw it out? Hands up if you think that's fine. Right, so that's about half. Now, the rest of you, who exactly have I harmed? And don't say the cactus.

    See, what's interesting is that even the people who said it's fine tend to feel they'd owe her some sort of explanation. And that suggests a promise isn't only a prediction that somebody relies on. It's more like I've handed her a little piece of authority over what I do. She can let me off, but I can't let myself off. And how on earth did I manage that just by making a noise with my mouth? That's the puzzle. Yes, question in the front?
